#include "fuse/status.hpp"

#include <sys/sysmacros.h>

namespace nfsrdma::fuse {
namespace {

// Spares a reader a request for each read(2).
constexpr double seconds_lent_to_reader = 0.01;
constexpr uint32_t no_id = UINT32_MAX;

timespec to_timespec(const Time& time) {
    return {time.seconds, time.nanoseconds};
}

std::optional<uint32_t> shown_id(const base::IdMap& map, uint32_t id) {
    if (const std::optional<uint32_t> inside = map.inside(id)) return inside;
    // A namespace with many ids usually has a nobody of its own.
    if (map.inside(map.outside(base::overflow_id)) == base::overflow_id) return base::overflow_id;
    return std::nullopt;
}

} // namespace

struct stat status_of(const Connection& connection, Inode& inode, const Attributes& attributes) {
    KernelInode& known = KernelInode::of(inode);
    if (known.lookups > 0 && attributes.size != known.size.likely()) known.size.is_doubtful = true;
    known.size.offer(attributes.size);
    known.has_owners = true;
    known.note_told(attributes);
    const rpc::UserNamespace& ids = connection.processes.user_namespace;
    const bool has_silly_name = inode.superblock.silly_renames.has_silly_name(inode);
    struct stat status{};
    status.st_ino = inode_number(inode);
    status.st_mode = attributes.mode();
    // Nobody may become the stand-in.
    if (attributes.type == FileType::regular && has_stand_in(connection, attributes))
        status.st_mode &= ~mode_t{S_ISUID | S_ISGID};
    status.st_nlink = attributes.links - (has_silly_name && attributes.links > 0 ? 1 : 0);
    status.st_uid = shown_id(ids.users, attributes.uid).value_or(ids.users.first_inside());
    status.st_gid = shown_id(ids.groups, attributes.gid).value_or(ids.groups.first_inside());
    status.st_rdev = makedev(attributes.device.major_number, attributes.device.minor_number);
    status.st_size = static_cast<off_t>(attributes.size);
    status.st_blksize =
        static_cast<blksize_t>(inode.is_directory() ? io::page_size : inode.superblock.limits().max_write);
    status.st_blocks = static_cast<blkcnt_t>((attributes.space_used + 511) / 512);
    status.st_atim = to_timespec(attributes.accessed);
    status.st_mtim = to_timespec(attributes.modified);
    status.st_ctim = to_timespec(attributes.changed);
    return status;
}

fuse_entry_param entry_of(Connection& connection, const vfs::Named& named) {
    fuse_entry_param entry{};
    entry.entry_timeout = static_cast<double>(named.trust.count());
    if (!named.inode) return entry;
    entry.ino = connection.nodes.give_id(*named.inode);
    entry.attr_timeout = seconds_for_kernel(connection, *named.inode);
    entry.attr = status_of(connection, *named.inode, named.inode->attributes());
    return entry;
}

bool has_stand_in(const Connection& connection, const Attributes& attributes) {
    const rpc::UserNamespace& ids = connection.processes.user_namespace;
    return !shown_id(ids.users, attributes.uid) || !shown_id(ids.groups, attributes.gid);
}

void remove_stand_ins(const Connection& connection, const Attributes& attributes, struct stat& status) {
    const rpc::UserNamespace& ids = connection.processes.user_namespace;
    status.st_mode = attributes.mode();
    status.st_uid = shown_id(ids.users, attributes.uid).value_or(no_id);
    status.st_gid = shown_id(ids.groups, attributes.gid).value_or(no_id);
}

bool may_kernel_keep(const Connection& connection, const Inode& inode) {
    return !has_stand_in(connection, inode.attributes()) && !vfs::may_be_reached_unasked(inode);
}

double seconds_for_kernel(const Connection& connection, Inode& inode, bool is_for_reader) {
    const double seconds = std::chrono::duration<double>(inode.trust_left()).count();
    if (may_kernel_keep(connection, inode)) return seconds;
    if (!is_for_reader) return 0;
    KernelInode::of(inode).has_lent_attributes = true;
    return std::min(seconds, seconds_lent_to_reader);
}

} // namespace nfsrdma::fuse
