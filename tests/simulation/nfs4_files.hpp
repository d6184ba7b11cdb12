// The operations of an NFSv4 server that come after SEQUENCE, for one COMPOUND.
#pragma once

#include "lib/nfs4/file_wire.hpp"
#include "lib/nfs4/state_wire.hpp"
#include "tests/simulation/service.hpp"

namespace nfsrdma::simulation {

// What a server is in pNFS (RFC 8881, section 13.1). By default it has no part in that.
struct Role {
    std::string name = "server";
    uint32_t flags = 0;
    nfs4::LayoutType layout_type = nfs4::LayoutType::none;
    // Gives the status, or nothing for an operation that is not on layouts.
    std::function<std::optional<uint32_t>(uint32_t opcode, uint32_t file, xdr::Decoder& in, Blob& result)>
        run;
};

class Nfs4Files {
public:
    static constexpr uint32_t lease_seconds = 60;

    Nfs4Files(Storage& storage, bool delegates, const Role& role)
        : storage_(storage), delegates_(delegates), role_(role) {}

    // A stateid names a file, and holds until the server restarts.
    static nfs4::StateId stateid_of(uint32_t boot, uint32_t file, bool is_delegation) {
        return {1, std::bit_cast<std::array<std::byte, 12>>(std::array{boot, file, is_delegation ? 1U : 0U})};
    }

    // Gives the status. Only a success appends to `out`.
    uint32_t run(uint32_t opcode, xdr::Decoder& in, Answer& out) {
        using namespace nfs4;
        Blob& result = out.results;
        if (const auto code = role_.run ? role_.run(opcode, current_, in, result) : std::nullopt)
            return *code;
        switch (opcode) {
        case PutRootFh::opcode: current_ = Storage::root; break;
        case PutFh::opcode:
            current_ = storage_.number_of(in.opaque(128));
            return current_ != 0 ? status::ok : status::stale;
        case GetFh::opcode: append(result, Storage::handle_of(current_)); break;
        case SaveFh::opcode: break;
        case nfs4::Access::opcode: append(result, rights::all, in.read<uint32_t>()); break;
        case GetAttr::opcode: append(result, attributes_of(current_, in.read<Bitmap>())); break;
        case SetAttr::opcode: return set_attributes(in, result);
        case Lookup::opcode: {
            const auto found = storage_.names.find(in.read<Name>().value);
            if (found == storage_.names.end()) return status::no_entry;
            current_ = found->second;
            break;
        }
        // The workload always removes a name as what it is.
        case Verify::opcode:
        case NVerify::opcode: in.read<SentAttributes>(); break;
        case Create::opcode: return make(in, result);
        case Remove::opcode: return with(storage_.remove(in.read<Name>().value), result, ChangeInfo{});
        case Rename::opcode: {
            const auto from = in.read<Name>();
            return with(storage_.rename(from.value, in.read<Name>().value), result, Rename::Result{});
        }
        case ReadLink::opcode:
            append(result, ReadLink::Result{storage_.nodes.at(current_).link_target});
            break;
        case ReadDir::opcode: list(in, result); break;
        case Open::opcode: return open(in, result);
        case Close::opcode: in.read<uint32_t>(); return with(check(in), result, stateid());
        case Read::opcode: return read(in, out);
        case Write::opcode: return write(in, result);
        case Commit::opcode: append(result, storage_.commit(current_)); break;
        case DelegReturn::opcode: return check(in);
        default: return run_without_effect(opcode, result);
        }
        return status::ok;
    }

private:
    template <class Body>
    static uint32_t with(uint32_t code, Blob& result, const Body& body) {
        if (code == status::ok) append(result, body);
        return code;
    }

    // These only give the fuzzer well-formed replies to start from. Each ends its COMPOUND.
    uint32_t run_without_effect(uint32_t opcode, Blob& result) const {
        using namespace nfs4;
        switch (opcode) {
        case Lock::opcode:
        case LockU::opcode: return with(status::ok, result, stateid());
        case LockT::opcode:
            append(result, LockConflict{0, 10, LockKind::write, {1, {"another"}}});
            return static_cast<uint32_t>(Status::denied);
        case Seek::opcode: return with(status::ok, result, SeekResult{false, 100});
        case Copy::opcode: return with(status::ok, result, CopyResult{.count = 10});
        case GetXattr::opcode: return with(status::ok, result, Name{"value"});
        case ListXattrs::opcode: return with(status::ok, result, ListXattrsResult{1, {{{"a"}, {"b"}}}, true});
        default: return status::not_supported;
        }
    }

    nfs4::StateId stateid(bool is_delegation = false) const {
        return stateid_of(storage_.boot, current_, is_delegation);
    }
    uint32_t check(xdr::Decoder& in) const {
        const auto other = in.read<nfs4::StateId>().other;
        const bool holds =
            other == stateid().other || other == stateid(true).other || other == nfs4::StateId{}.other;
        return holds || role_.flags == nfs4::as_data_server
                   ? status::ok
                   : static_cast<uint32_t>(nfs4::Status::bad_stateid);
    }

    nfs4::SentAttributes attributes_of(uint32_t number, const nfs4::Bitmap& wanted) const {
        using enum nfs4::Attribute;
        constexpr nfs4::Attribute xattr_support{82};
        const Node& node = storage_.nodes.at(number);
        nfs4::SentAttributes sent;
        const auto offer = [&](nfs4::Attribute attribute, const auto&... value) {
            if (wanted.has(attribute)) sent.add(attribute, value...);
        };
        offer(supported, nfs4::file_attributes | nfs4::Bitmap{xattr_support});
        offer(type, node.type);
        offer(change, uint64_t{1});
        offer(size, uint64_t{node.cached.size()});
        offer(fsid, uint64_t{1}, uint64_t{1});
        offer(lease_time, lease_seconds);
        offer(handle, Storage::handle_of(number));
        offer(fileid, uint64_t{number});
        offer(max_write, uint64_t{Storage::max_transfer});
        offer(mode, 0777U);
        offer(owner, nfs4::Name{"0"});
        offer(group, nfs4::Name{"0"});
        offer(space_total, uint64_t{Storage::max_transfer});
        offer(modified, nfs4::WireTime{});
        offer(layout_types, 1U, role_.layout_type);
        return sent;
    }

    uint32_t set_attributes(xdr::Decoder& in, Blob& result) {
        const uint32_t code = check(in);
        const auto present = in.read<nfs4::Bitmap>();
        xdr::Decoder values(in.opaque(nfs4::opaque_limit));
        if (code == status::ok && present.has(nfs4::Attribute::size))
            storage_.truncate(current_, values.read<uint64_t>());
        return with(code, result, present);
    }

    uint32_t make_current(const std::string& name, FileType type, const std::string& target) {
        const uint32_t code = storage_.make(name, type, target);
        if (code == status::ok) current_ = storage_.names.at(name);
        return code;
    }

    uint32_t make(xdr::Decoder& in, Blob& result) {
        const auto asked = in.read<nfs4::Create>();
        return with(make_current(asked.name.value, asked.type, asked.target.value), result,
                    nfs4::CreateResult{});
    }

    void list(xdr::Decoder& in, Blob& result) const {
        in.read<std::array<uint32_t, 6>>(); // the cursor and the sizes
        const auto wanted = in.read<nfs4::Bitmap>();
        append(result, Verifier{});
        size_t count = 0;
        for (const auto& [name, number] : storage_.names) {
            if (count++ == Storage::max_listed) break;
            append(result, true, uint64_t{number}, nfs4::Name{name}, attributes_of(number, wanted));
        }
        append(result, false, true);
    }

    uint32_t open(xdr::Decoder& in, Blob& result) {
        using nfs4::Open;
        Open asked;
        in.read<std::array<uint32_t, 3>>(); // the sequence id and the shares
        in(asked.owner);
        const bool creates = in.read<bool>();
        in.when(creates, asked.how);
        in.when(creates && asked.how == Open::How::exclusive, asked.verifier);
        in.when(creates, asked.attributes);
        in(asked.claim);
        in.when(creates, asked.name);
        in.when(asked.claim == Open::Claim::delegation, asked.delegation);
        if (asked.claim == Open::Claim::previous) in.read<uint32_t>();
        const uint32_t code = creates ? make_current(asked.name.value, FileType::regular, "") : status::ok;
        nfs4::OpenResult opened{stateid()};
        if (delegates_ && asked.claim == Open::Claim::handle)
            opened.delegation = {nfs4::OfferedDelegation::Type::write, stateid(true)};
        return with(code, result, opened);
    }

    uint32_t read(xdr::Decoder& in, Answer& out) {
        if (const uint32_t code = check(in); code != status::ok) return code;
        const auto offset = in.read<uint64_t>();
        const bool at_end = storage_.read(current_, offset, in.read<uint32_t>(), out.data);
        append(out.results, at_end, static_cast<uint32_t>(out.data.size()));
        return status::ok;
    }

    uint32_t write(xdr::Decoder& in, Blob& result) {
        if (const uint32_t code = check(in); code != status::ok) return code;
        const auto offset = in.read<uint64_t>();
        const auto stability = in.read<Stability>();
        const WriteReply reply =
            storage_.write(current_, offset, in.opaque(Storage::max_transfer), stability);
        append(result, static_cast<uint32_t>(reply.count), reply.stability, reply.verifier);
        return status::ok;
    }

    Storage& storage_;
    bool delegates_;
    const Role& role_;
    uint32_t current_ = Storage::root;
};

} // namespace nfsrdma::simulation
