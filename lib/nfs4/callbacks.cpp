#include "lib/nfs4/callbacks.hpp"

namespace nfsrdma::nfs4 {
namespace {

constexpr uint32_t max_operations = 16;

enum Opcode : uint32_t {
    cb_getattr = 3,
    cb_recall = 4,
    cb_layoutrecall = 5,
    cb_recall_any = 8,
    cb_recall_slot = 10,
    cb_sequence = 11,
    cb_notify_lock = 13,
    cb_notify_deviceid = 14,
    cb_last = 15,
    cb_illegal = 10044,
};

// State's own list of early recalls does the job of these.
struct ReferringCalls {
    SessionId session{};
    xdr::Array<std::array<uint32_t, 2>, 64> calls;
    XDR_FIELDS { codec(self.session, self.calls); }
};

template <class... Fields>
void append(std::vector<std::byte>& bytes, const Fields&... fields) {
    const std::vector<std::byte> more = xdr::to_bytes(fields...);
    bytes.insert(bytes.end(), more.begin(), more.end());
}

} // namespace

Result<Callbacks::Bytes> Callbacks::run(uint32_t procedure, xdr::Decoder& arguments) {
    if (procedure != 1) return Error(Layer::rpc, EOPNOTSUPP);
    const auto tag = arguments.read<xdr::String<128>>();
    const auto minor_version = arguments.read<uint32_t>();
    arguments.read<uint32_t>(); // version 4.0's callback ident
    const auto count = arguments.read<uint32_t>();
    if (!arguments.ok()) return Error(Layer::rpc, EBADMSG);

    Status status = Status::ok;
    if (minor_version != session_.minor_version()) status = Status::minor_version_mismatch;
    if (count > max_operations) status = Status::too_many_operations;
    Bytes results;
    uint32_t done = 0;
    bool is_sequenced = false;
    for (; done < count && status == Status::ok; ++done) {
        auto opcode = arguments.read<uint32_t>();
        Bytes result;
        if (opcode < cb_getattr || opcode > cb_last) {
            opcode = cb_illegal;
            status = Status::illegal_operation;
        } else if ((done == 0) != (opcode == cb_sequence)) {
            status = done == 0 ? Status::not_in_session : Status::sequence_position;
        } else {
            status = run_operation(opcode, arguments, result);
        }
        if (std::exchange(is_replay_, false)) return cached_reply_;
        is_sequenced = is_sequenced || status == Status::ok;
        append(results, opcode, status);
        results.insert(results.end(), result.begin(), result.end());
    }
    Bytes reply = xdr::to_bytes(status, tag, done);
    reply.insert(reply.end(), results.begin(), results.end());
    if (is_sequenced) cached_reply_ = reply;
    return reply;
}

Status Callbacks::run_operation(uint32_t opcode, xdr::Decoder& arguments, Bytes& result) {
    FileHandle handle{{}, session_.server()};
    switch (opcode) {
    case cb_sequence: return sequence(arguments, result);
    case cb_getattr: return get_attributes(arguments, result);
    case cb_recall: {
        StateId stateid;
        bool will_truncate = false;
        arguments(stateid, will_truncate, handle);
        return arguments.ok() ? state_.on_recall(handle, stateid) : Status::bad_xdr;
    }
    case cb_recall_any: {
        const auto keep = arguments.read<uint32_t>();
        const auto kinds = arguments.read<Bitmap>();
        if (arguments.ok()) recall_any(keep, kinds);
        break;
    }
    case cb_layoutrecall: {
        LayoutRecall recall{.handle = handle};
        arguments(recall);
        if (!arguments.ok()) return Status::bad_xdr;
        return state_.layouts != nullptr ? state_.layouts->on_recall(recall) : Status::no_matching_layout;
    }
    case cb_notify_deviceid: return notify_devices(arguments);
    case cb_recall_slot: {
        const auto target = arguments.read<uint32_t>();
        if (arguments.ok()) session_.limit_slots(size_t{target} + 1);
        break;
    }
    case cb_notify_lock: {
        StateOwner owner;
        arguments(handle, owner);
        if (const auto file = arguments.ok() ? state_.find(handle) : nullptr)
            file->inode->wake_lock_waiters();
        break;
    }
    default: return Status::not_supported;
    }
    return arguments.ok() ? Status::ok : Status::bad_xdr;
}

// The bits are those of RFC 8881, section 20.6.1, and RFC 8435, section 13.1.
void Callbacks::recall_any(uint32_t keep, const Bitmap& kinds) {
    const auto names = [&kinds](uint32_t bit) { return kinds.has(Attribute{bit}); };
    const bool names_layouts = names(3) || names(16) || names(17);
    if (names_layouts && state_.layouts != nullptr) state_.layouts->start_returning_all();
    if (!names_layouts || names(0) || names(1)) state_.return_delegations(keep);
}

// Whether a device has changed or is gone, nothing that is known of it holds.
Status Callbacks::notify_devices(xdr::Decoder& arguments) {
    for (auto left = arguments.read<uint32_t>(); left > 0 && arguments.ok(); --left) {
        const auto kinds = arguments.read<Bitmap>();
        xdr::Decoder values(arguments.opaque(opaque_limit));
        for (const Attribute kind : {device_changed, device_deleted}) {
            if (!kinds.has(kind)) continue;
            const auto type = values.read<LayoutType>();
            const auto device = values.read<DeviceId>();
            if (kind == device_changed) values.read<bool>(); // whether at once
            arguments.require(values.ok());
            if (values.ok() && state_.layouts != nullptr) state_.layouts->on_device_changed(type, device);
        }
    }
    return arguments.ok() ? Status::ok : Status::bad_xdr;
}

Status Callbacks::sequence(xdr::Decoder& arguments, Bytes& result) {
    SlotUse use;
    bool cache_reply = false;
    xdr::Array<ReferringCalls, 16> referring;
    arguments(use, cache_reply, referring);
    if (!arguments.ok()) return Status::bad_xdr;
    if (session_.id() == nullptr || use.session != *session_.id()) return Status::bad_session;
    if (use.slot != 0) return Status::bad_slot;
    if (std::exchange(slot_session_, use.session) != use.session) {
        slot_sequence_ = 0;
        cached_reply_.clear();
    }
    is_replay_ = use.sequence == slot_sequence_ && !cached_reply_.empty();
    if (!is_replay_ && use.sequence != slot_sequence_ + 1) return Status::misordered;
    slot_sequence_ = use.sequence;
    use.highest_slot = 0;
    append(result, use, uint32_t{0});
    return Status::ok;
}

Status Callbacks::get_attributes(xdr::Decoder& arguments, Bytes& result) {
    FileHandle handle{{}, session_.server()};
    Bitmap wanted;
    arguments(handle, wanted);
    if (!arguments.ok()) return Status::bad_xdr;
    const std::optional<Attributes> attributes = state_.on_attributes_asked(handle);
    if (!attributes) return Status::bad_handle;
    SentAttributes sent;
    if (wanted.has(Attribute::change)) sent.add(Attribute::change, attributes->change);
    if (wanted.has(Attribute::size)) sent.add(Attribute::size, attributes->size);
    append(result, sent);
    return Status::ok;
}

} // namespace nfsrdma::nfs4
