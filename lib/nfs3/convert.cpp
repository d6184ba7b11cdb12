#include "lib/nfs3/convert.hpp"

namespace nfsrdma::nfs3 {
namespace {

constexpr uint32_t nanoseconds_per_second = 1'000'000'000;

Time from_wire(const WireTime& time) {
    return {time.seconds, std::min(time.nanoseconds, nanoseconds_per_second - 1)};
}

Result<SetTime> to_wire(const TimeChange& change) {
    if (change.to == TimeChange::To::given_time &&
        (change.time.seconds < 0 || change.time.seconds > UINT32_MAX)) {
        return Error(Layer::usage, EOVERFLOW, "NFSv3 can store only times from 1970 to 2106");
    }
    return SetTime{change.to, {static_cast<uint32_t>(change.time.seconds), change.time.nanoseconds}};
}

} // namespace

Handle to_wire(const FileHandle& handle) {
    Handle wire;
    wire.assign(handle.bytes());
    return wire;
}

Where to_wire(const FileHandle& directory, const std::string& name) {
    return {to_wire(directory), {name}};
}

Result<SetAttributes> to_wire(const AttributeChanges& changes) {
    SetAttributes wire{changes.permissions, changes.uid, changes.gid, changes.size, {}, {}};
    TRY_ASSIGN(wire.accessed, to_wire(changes.accessed));
    TRY_ASSIGN(wire.modified, to_wire(changes.modified));
    return wire;
}

FileHandle from_wire(const Handle& handle) {
    FileHandle result;
    result.assign(handle.bytes());
    return result;
}

Attributes from_wire(const FileAttributes& attributes) {
    return {.type = attributes.type,
            .permissions = attributes.mode & 07777,
            .links = attributes.links,
            .uid = attributes.uid,
            .gid = attributes.gid,
            .size = std::min<uint64_t>(attributes.size, INT64_MAX),
            .space_used = attributes.used,
            .device = attributes.device,
            .fsid = attributes.fsid,
            .fileid = attributes.fileid,
            .accessed = from_wire(attributes.accessed),
            .modified = from_wire(attributes.modified),
            .changed = from_wire(attributes.changed),
            .change = change_at(attributes.changed)};
}

uint64_t change_at(const WireTime& changed) {
    return uint64_t{changed.seconds} << 32 | changed.nanoseconds;
}

} // namespace nfsrdma::nfs3
