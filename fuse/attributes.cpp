// Reading and changing attributes, and asking for permission.
#include "fuse/operations.hpp"

namespace nfsrdma::fuse {
namespace {

// Whether the listing of its directory has brought new attributes, and they will do.
io::Task<bool> refresh_from_listing(Request& request, Inode& inode) {
    const InodeRef directory = inode.parent()->ref();
    const std::string name = *inode.names.front().name;
    CO_ASSIGN(const bool may_be_forced, co_await may_force_sync(request));
    if (may_be_forced) co_return false;
    CO_TRY(co_await vfs::refresh_from_listing(inode, *directory, request.credential(), name));
    co_return inode.trust_left() > io::Duration();
}

// A request with a file is for the kernel's own use. Attributes that are still trusted need no credential,
// which is dear. Nothing in the request shows AT_STATX_FORCE_SYNC.
io::Task<void> get_attributes(Request& request, InodeRef inode, FileRef handle) {
    Connection& connection = request.connection;
    Result<bool> must_ask = inode->trust_left() == io::Duration();
    if (!*must_ask && !handle) {
        must_ask = co_await may_force_sync(request);
    } else if (!handle && inode->parent() != nullptr && vfs::may_have_listed_details(*inode->parent()) &&
               vfs::may_be_in_listing(*inode)) {
        const Result<bool> is_refreshed = co_await refresh_from_listing(request, *inode);
        must_ask = !is_refreshed.value_or(false);
    }
    Attributes attributes = inode->attributes();
    if (must_ask.value_or(true)) {
        const Caller caller = handle ? handle->file->context().caller() : request.caller();
        CO_ASSIGN(attributes, co_await vfs::get_attributes(*inode, caller, true));
    }
    const bool hides_stand_ins =
        !handle && KernelInode::of(*inode).has_owners && has_stand_in(connection, attributes);
    struct stat status = status_of(connection, *inode, attributes);
    if (hides_stand_ins) {
        remove_stand_ins(connection, attributes, status);
        // The kernel then passes the reply on to the program, and keeps none of it.
        connection.superblock.kernel().expire_attributes(*inode);
    }
    request.reply(fuse_reply_attr, &status, seconds_for_kernel(connection, *inode, handle != nullptr));
    co_return {};
}

TimeChange time_change(const timespec& time, bool is_set, bool is_now) {
    if (!is_set) return {};
    if (is_now) return {TimeChange::To::server_time, {}};
    return {TimeChange::To::given_time, {time.tv_sec, static_cast<uint32_t>(time.tv_nsec)}};
}

AttributeChanges changes_from(const struct stat& wanted, int fields, const rpc::UserNamespace& ids) {
    const auto has = [fields](int field) { return (fields & field) != 0; };
    AttributeChanges changes;
    if (has(FUSE_SET_ATTR_MODE)) changes.permissions = wanted.st_mode & 07777;
    if (has(FUSE_SET_ATTR_UID)) changes.uid = ids.users.outside(wanted.st_uid);
    if (has(FUSE_SET_ATTR_GID)) changes.gid = ids.groups.outside(wanted.st_gid);
    if (has(FUSE_SET_ATTR_SIZE)) changes.size = wanted.st_size;
    changes.accessed = time_change(wanted.st_atim, has(FUSE_SET_ATTR_ATIME), has(FUSE_SET_ATTR_ATIME_NOW));
    changes.modified = time_change(wanted.st_mtim, has(FUSE_SET_ATTR_MTIME), has(FUSE_SET_ATTR_MTIME_NOW));
    return changes;
}

io::Task<void> set_attributes(Request& request, InodeRef inode, struct stat wanted, int fields,
                              FileRef handle) {
    constexpr int settable = FUSE_SET_ATTR_MODE | FUSE_SET_ATTR_UID | FUSE_SET_ATTR_GID | FUSE_SET_ATTR_SIZE |
                             FUSE_SET_ATTR_ATIME | FUSE_SET_ATTR_MTIME;
    Connection& connection = request.connection;
    const AttributeChanges changes = connection.superblock.limits().with_times_clamped(
        changes_from(wanted, fields, connection.processes.user_namespace));
    // Written out later, a mapping's pages would undo a time or a set-id bit, or be refused. The kernel
    // writes none during a truncation.
    const bool pages_come_first = changes.modified.to == TimeChange::To::given_time || changes.permissions ||
                                  changes.uid || changes.gid;
    if (pages_come_first && !changes.size && may_be_mapped_to_write(*inode))
        CO_TRY(co_await collect_pages(inode));
    // One with nothing in it comes before each write to a set-id file.
    if ((fields & settable) != 0) {
        OpenContext* file = handle ? &handle->file->context() : nullptr;
        CO_TRY(co_await vfs::set_attributes(*inode, request.caller(), changes, file));
    } else if (!inode->has_attributes()) {
        CO_TRY(co_await vfs::revalidate(*inode, request.caller()));
    }
    const struct stat status = status_of(connection, *inode, inode->attributes());
    if (request.reply(fuse_reply_attr, &status, seconds_for_kernel(connection, *inode)))
        KernelInode::of(*inode).size.impose(inode->attributes().size);
    co_return {};
}

// chdir(2) and chroot(2) come here too.
io::Task<void> check_access(Request& request, InodeRef inode, int mode) {
    CO_TRY(co_await vfs::check_access(*inode, request.credential(), mode));
    if (mode != X_OK || !inode->is_directory() || KernelInode::of(*inode).was_entered) co_return {};
    CO_ASSIGN(const bool only_asks, co_await only_examines(request));
    if (only_asks) co_return {};
    KernelInode::of(*inode).was_entered = true;
    KernelInode::of(*inode).update_ledger();
    co_return {};
}

io::Task<void> read_link(Request& request, InodeRef inode) {
    CO_TRY(co_await check_may_follow(request, inode));
    CO_ASSIGN(const std::string target, co_await vfs::read_link(*inode, request.caller()));
    request.reply(fuse_reply_readlink, target.c_str());
    co_return {};
}

io::Task<void> space_usage(Request& request, InodeRef inode) {
    CO_ASSIGN(const SpaceUsage usage, co_await vfs::space_usage(*inode, request.caller()));
    struct statvfs space{};
    space.f_bsize = space.f_frsize = io::page_size;
    space.f_blocks = usage.total_bytes / io::page_size;
    space.f_bfree = usage.free_bytes / io::page_size;
    space.f_bavail = usage.available_bytes / io::page_size;
    space.f_files = usage.total_files;
    space.f_ffree = usage.free_files;
    space.f_favail = usage.available_files;
    space.f_namemax = inode->superblock.limits().max_name;
    request.reply(fuse_reply_statfs, &space);
    co_return {};
}

} // namespace

void add_attribute_operations(fuse_lowlevel_ops& operations) {
    operations.getattr = Serve<get_attributes>::start;
    operations.setattr = Serve<set_attributes, Kind::change>::start;
    operations.access = Serve<check_access>::start;
    operations.readlink = Serve<read_link>::start;
    operations.statfs = Serve<space_usage>::start;
}

} // namespace nfsrdma::fuse
