#include "tests/simulation/cluster/server/nfs4_operations.hpp"

#include <sys/stat.h>

#include "lib/nfs4/file_wire.hpp"
#include "lib/nfs4/session_wire.hpp"

namespace nfsrdma::simulation::cluster {
namespace {

constexpr uint32_t lease_seconds = 15;

nfs4::SentAttributes attributes_of(const DiskFile& file, const nfs4::Bitmap& wanted) {
    using enum nfs4::Attribute;
    const Attributes& of = file.attributes;
    nfs4::SentAttributes sent;
    const auto offer = [&](nfs4::Attribute attribute, const auto&... value) {
        if (!wanted.has(attribute)) return;
        std::array<std::byte, 32> room{};
        xdr::Encoder encoder(room);
        encoder(value...);
        sent.present.add(attribute);
        sent.values.value.append(reinterpret_cast<const char*>(room.data()), encoder.size());
    };
    offer(supported, nfs4::file_attributes);
    offer(type, of.type);
    offer(change, of.change);
    offer(size, of.size);
    offer(fsid, of.fsid, uint64_t{0});
    offer(lease_time, lease_seconds);
    offer(handle, uint32_t{sizeof file.number}, file.number);
    offer(fileid, of.fileid);
    offer(mode, of.permissions);
    offer(links, of.links);
    offer(owner, nfs4::Name{std::to_string(of.uid)});
    offer(group, nfs4::Name{std::to_string(of.gid)});
    offer(accessed, of.accessed.seconds, of.accessed.nanoseconds);
    offer(changed, of.changed.seconds, of.changed.nanoseconds);
    offer(modified, of.modified.seconds, of.modified.nanoseconds);
    return sent;
}

// The size, the mode and the access time come before whatever else can be set.
AttributeChanges changes_in(const nfs4::SentAttributes& sent) {
    xdr::Decoder values(std::as_bytes(std::span(sent.values.value)));
    AttributeChanges changes;
    if (sent.present.has(nfs4::Attribute::size)) changes.size = values.read<uint64_t>();
    if (sent.present.has(nfs4::Attribute::mode)) changes.permissions = values.read<uint32_t>();
    if (sent.present.has(nfs4::Attribute::set_accessed) && values.read<bool>())
        values(changes.accessed.time.seconds, changes.accessed.time.nanoseconds);
    return changes;
}

} // namespace

template <class... Fields>
Code Nfs4Operations::give(Code code, const Fields&... fields) {
    if (code == Code::ok) append(out_, fields...);
    return code;
}

std::string Nfs4Operations::read_name() {
    return in_.read<nfs4::Name>().value;
}

nfs4::ChangeInfo Nfs4Operations::change_since(const DiskFile& directory, uint64_t before) {
    return {true, before, directory.attributes.change};
}

Code Nfs4Operations::break_delegations(const DiskFile& directory, const std::string& name) {
    const DiskFile* file = disk_.child(directory, name);
    return file != nullptr ? state_.break_delegations(origin_.client, *file, true) : Code::ok;
}

Code Nfs4Operations::run(uint32_t opcode) {
    using namespace nfs4;
    switch (opcode) {
    case PutRootFh::opcode: current_ = &disk_.root(); return Code::ok;
    case PutFh::opcode:
        current_ = disk_.find(in_.opaque(128));
        return current_ != nullptr ? Code::ok : Code::stale;
    case GetFh::opcode: return give(Code::ok, Disk::handle_of(*current_));
    case SaveFh::opcode: saved_ = current_; return Code::ok;
    case RestoreFh::opcode: current_ = saved_; return Code::ok;
    case nfs4::Access::opcode:
        return give(Code::ok, in_.read<uint32_t>(), Disk::rights_of(*current_, origin_.user));
    case GetAttr::opcode: return give(Code::ok, attributes_of(*current_, in_.read<Bitmap>()));
    case SetAttr::opcode: return set_attributes();
    case Lookup::opcode: return disk_.look_up(origin_, *current_, read_name(), current_);
    case Verify::opcode: return compare(true);
    case NVerify::opcode: return compare(false);
    case Create::opcode: return make_directory();
    case nfs4::Link::opcode: return link();
    case Remove::opcode: return remove();
    case Rename::opcode: return rename();
    case ReadDir::opcode: return list();
    case Open::opcode: return open();
    case Read::opcode: return read();
    case Write::opcode: return write();
    case Commit::opcode: {
        in_.read<std::array<uint32_t, 3>>(); // the range
        const Code code = disk_.commit(origin_, *current_);
        return give(code, disk_.verifier());
    }
    default: return run_on_state(opcode);
    }
}

Code Nfs4Operations::run_on_state(uint32_t opcode) {
    using namespace nfs4;
    const size_t client = origin_.client;
    uint32_t unused = 0;
    StateId stateid;
    switch (opcode) {
    case Close::opcode:
        in_(unused, stateid);
        return give(state_.close(client, *current_, stateid), StateId{});
    case OpenDowngrade::opcode: {
        uint32_t share = 0;
        in_(stateid, unused, share, unused);
        const Code code = state_.downgrade(client, *current_, stateid, share);
        return give(code, stateid);
    }
    case DelegReturn::opcode: return state_.return_delegation(client, *current_, in_.read<StateId>());
    case Lock::opcode: {
        Lock asked;
        in_(asked.kind, asked.reclaim, asked.offset, asked.length, asked.is_new_owner);
        in_.when(asked.is_new_owner, unused);
        in_(asked.stateid, unused);
        in_.when(asked.is_new_owner, asked.owner);
        return state_.lock(client, *current_, asked, out_);
    }
    case LockU::opcode: {
        uint64_t offset = 0, length = 0;
        in_(unused, unused, stateid, offset, length);
        return state_.unlock(client, *current_, stateid, offset, length, out_);
    }
    case FreeStateId::opcode: return state_.free(client, in_.read<StateId>());
    case TestStateId::opcode: {
        const auto asked = in_.read<TestStateId>();
        xdr::Array<Code, stateids_per_test> codes;
        for (const StateId& each : asked.stateids.items) codes.items.push_back(state_.test(client, each));
        return give(Code::ok, codes);
    }
    case ReclaimComplete::opcode: in_(unused); return state_.complete_reclaim(client);
    default: require(false, "the server lacks operation ", std::to_string(opcode)); return Code::ok;
    }
}

Code Nfs4Operations::open() {
    using nfs4::Open;
    Open asked;
    uint32_t unused = 0;
    bool creates = false;
    std::optional<Verifier> verifier;
    in_(unused, asked.share, unused, asked.owner, creates);
    in_.when(creates, asked.how);
    if (creates && asked.how == Open::How::exclusive) in_(verifier.emplace());
    in_.when(creates, asked.attributes);
    in_(asked.claim);
    in_.when(asked.claim == Open::Claim::name, asked.name);
    in_.when(asked.claim == Open::Claim::previous, unused);
    in_.when(asked.claim == Open::Claim::delegation, asked.delegation);

    Code code = state_.check_period(origin_.client, asked.claim == Open::Claim::previous);
    if (code != Code::ok) return code;
    const DiskFile& directory = *current_;
    const uint64_t before = directory.attributes.change;
    if (creates) {
        const AttributeChanges wanted = changes_in(asked.attributes);
        code = disk_.make(origin_, *current_, asked.name.value, S_IFREG | wanted.permissions.value_or(0),
                          verifier, current_);
        if (code == Code::ok) current_->attributes.accessed = wanted.accessed.time;
    } else {
        if (asked.claim == Open::Claim::name)
            code = disk_.look_up(origin_, directory, asked.name.value, current_);
        if (code == Code::ok) code = check_open(asked);
    }
    if (code != Code::ok) return code;
    const bool is_new = asked.claim == Open::Claim::name || asked.claim == Open::Claim::handle;
    nfs4::OpenResult result = state_.open(origin_.client, *current_, asked, is_new && has_backchannel_);
    if (creates) result.directory = change_since(directory, before);
    return give(Code::ok, result);
}

Code Nfs4Operations::check_open(const nfs4::Open& asked) {
    using Claim = nfs4::Open::Claim;
    if (current_->attributes.type == FileType::directory) return Code::is_directory;
    if (asked.claim == Claim::previous) return Code::ok;
    if (asked.claim == Claim::delegation) return state_.test(origin_.client, asked.delegation);
    const bool writes = (asked.share & nfs4::share_write) != 0;
    const uint32_t needed =
        ((asked.share & nfs4::share_read) != 0 ? rights::read : 0) | (writes ? rights::modify : 0);
    if ((Disk::rights_of(*current_, origin_.user) & needed) != needed) return Code::no_access;
    return state_.break_delegations(origin_.client, *current_, writes);
}

Code Nfs4Operations::read() {
    const auto asked = in_.read<nfs4::Read>();
    Code code = state_.check_io(origin_.client, *current_, asked.stateid, false);
    if (code == Code::ok) code = Disk::check_io(*current_, origin_.user, rights::read);
    if (code != Code::ok) return code;
    Blob data;
    const bool at_end = disk_.read(*current_, asked.offset, asked.count, data);
    append(out_, at_end, static_cast<uint32_t>(data.size()));
    data.resize(xdr::padded(data.size()));
    out_.insert(out_.end(), data.begin(), data.end());
    return Code::ok;
}

Code Nfs4Operations::write() {
    nfs4::StateId stateid;
    uint64_t offset = 0;
    Stability stability = Stability::unstable;
    in_(stateid, offset, stability);
    io::ConstBytes data = in_.opaque(Disk::max_transfer);
    Code code = state_.check_io(origin_.client, *current_, stateid, true);
    if (code == Code::ok) code = Disk::check_io(*current_, origin_.user, rights::modify);
    if (code == Code::ok)
        code = disk_.write(origin_, *current_, offset, data, stability != Stability::unstable);
    return give(code, static_cast<uint32_t>(data.size()), stability, disk_.verifier());
}

// Its result follows a failure too.
Code Nfs4Operations::set_attributes() {
    const auto asked = in_.read<nfs4::SetAttr>();
    const AttributeChanges changes = changes_in(asked.attributes);
    Code code = changes.size ? state_.check_io(origin_.client, *current_, asked.stateid, true)
                             : state_.break_delegations(origin_.client, *current_, true);
    if (code == Code::ok) code = disk_.set_attributes(origin_, *current_, changes.permissions, changes.size);
    append(out_, code == Code::ok ? asked.attributes.present : nfs4::Bitmap());
    return code;
}

Code Nfs4Operations::compare(bool must_be_same) {
    const auto given = in_.read<nfs4::SentAttributes>();
    const bool is_same = attributes_of(*current_, given.present).values == given.values;
    if (is_same == must_be_same) return Code::ok;
    return is_same ? Code::same : Code::not_same;
}

Code Nfs4Operations::make_directory() {
    const auto asked = in_.read<nfs4::Create>();
    DiskFile& directory = *current_;
    const uint64_t before = directory.attributes.change;
    const uint32_t mode = mode_bits_of(asked.type) | changes_in(asked.attributes).permissions.value_or(0);
    const Code code = disk_.make(origin_, directory, asked.name.value, mode, std::nullopt, current_);
    return give(code, nfs4::CreateResult{change_since(directory, before)});
}

Code Nfs4Operations::link() {
    const std::string name = read_name();
    const uint64_t before = current_->attributes.change;
    Code code = state_.break_delegations(origin_.client, *saved_, true);
    if (code == Code::ok) code = disk_.link(origin_, *saved_, *current_, name);
    return give(code, change_since(*current_, before));
}

// In the grace period, the file may have an open that is yet to be reclaimed.
Code Nfs4Operations::remove() {
    const std::string name = read_name();
    const uint64_t before = current_->attributes.change;
    Code code = state_.is_in_grace() ? Code::grace : break_delegations(*current_, name);
    if (code == Code::ok) code = disk_.remove(origin_, *current_, name);
    return give(code, change_since(*current_, before));
}

Code Nfs4Operations::rename() {
    const auto asked = in_.read<nfs4::Rename>();
    const uint64_t from_before = saved_->attributes.change;
    const uint64_t to_before = current_->attributes.change;
    Code code = state_.is_in_grace() ? Code::grace : break_delegations(*saved_, asked.from.value);
    if (code == Code::ok) code = break_delegations(*current_, asked.to.value);
    if (code == Code::ok) code = disk_.rename(origin_, *saved_, asked.from.value, *current_, asked.to.value);
    return give(code, change_since(*saved_, from_before), change_since(*current_, to_before));
}

// Directories are small enough for one page.
Code Nfs4Operations::list() {
    const auto after = in_.read<uint64_t>();
    in_.read<std::array<uint32_t, 4>>(); // the verifier and the sizes
    const auto wanted = in_.read<nfs4::Bitmap>();
    if ((Disk::rights_of(*current_, origin_.user) & rights::read) == 0) return Code::no_access;
    append(out_, Verifier{});
    uint64_t cookie = 0;
    for (const auto& [name, number] : current_->entries) {
        if (++cookie <= after) continue;
        append(out_, true, cookie, nfs4::Name{name});
        append(out_, attributes_of(*disk_.find(number), wanted));
    }
    return give(Code::ok, false, true);
}

} // namespace nfsrdma::simulation::cluster
