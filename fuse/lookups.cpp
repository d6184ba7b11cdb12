// LOOKUP: of a name, or of the file that a program's handle stands for.
#include <fcntl.h>

#include "fuse/operations.hpp"
#include "rpc/io/detachable.hpp"

namespace nfsrdma::fuse {
namespace {

constexpr std::chrono::seconds patience_with_names{1};

io::Task<void> await_expired_names(vfs::Superblock& superblock) {
    // The notifier may be waiting for a directory's lock that this caller holds.
    io::Cancellation limit(superblock.loop(), superblock.loop().now() + patience_with_names);
    auto waiting = io::detachable(superblock.background, superblock.kernel().await_expired_names());
    co_return co_await std::move(waiting).under(&limit);
}

// After any error but ENOMEM and EINTR, fuse_dentry_revalidate() takes the name from everyone: a working
// directory becomes "(deleted)", and mounts at and below it are detached. So a name that is in such use is
// given to the caller all the same, and its next request is refused instead. From inside another mount no
// request would come, so only ENOMEM is left for a way into that.
io::Task<void> refuse(Request& request, InodeRef directory, std::string name, Error refusal) {
    Connection& connection = request.connection;
    const InodeRef inode = directory->entries.inode_named(name);
    if (!inode || node_id(*inode) == 0 || refusal.code() == ESTALE || refusal.code() == ECANCELED)
        co_return refusal;
    const Error harmless(Layer::usage, ENOMEM);
    CO_ASSIGN(const std::vector<std::string> points, co_await connection.processes.mount_points());
    const std::optional<std::string> above = path_of(*directory);
    const std::string path = above ? *above + "/" + name : "";
    if (std::ranges::count(points, path) > 0) co_return harmless;
    const bool is_above_mount = std::ranges::any_of(
        points, [&path](const std::string& point) { return !path.empty() && point.starts_with(path + '/'); });
    if (!is_above_mount && !KernelInode::of(*inode).was_entered) co_return refusal;
    CO_ASSIGN(const bool would_look_inside, co_await sets_a_watch(request));
    if (would_look_inside || !inode->has_attributes()) co_return harmless;

    const bool has_trusted_names = inode->entries.may_be_skipped();
    inode->entries.expose();
    connection.checks_ways = true;
    Result<void> expired;
    if (has_trusted_names) expired = co_await await_expired_names(connection.superblock);
    if (has_trusted_names && is_above_mount && (!expired || !connection.handshake.can_expire_names))
        co_return harmless;
    if (directory->entries.inode_named(name) != inode) co_return refusal;
    request.reply_entry({inode});
    co_return {};
}

// The kernel has checked nothing, and the server will not be asked.
io::Task<bool> may_be_told(Request& request, Inode& directory) {
    if (!directory.superblock.policy().is_shared) co_return true;
    const Result<bool> is_allowed = co_await may_search(request, directory);
    co_return is_allowed.value_or(false);
}

// Whoever makes a name needs no lookup, since the server will say if it is taken.
io::Task<bool> is_presumed_absent(Request& request, Inode& directory, const std::string& name) {
    const bool must_be_exclusive = !vfs::may_presume_absent(directory, name, false);
    const Result<bool> is_made = co_await is_making(request, name, must_be_exclusive);
    if (!is_made.value_or(false)) co_return false;
    // Or else the kernel could not keep the new name.
    if (directory.entries.is_guarded() && directory.entries.needs_acl())
        CO_TRY(co_await vfs::examine_acl(directory, request.credential()));
    CO_ASSIGN(const bool is_allowed, co_await may_be_told(request, directory));
    co_return is_allowed && !directory.entries.inode_named(name);
}

// Under close-to-open an open must ask the server, so the kernel keeps no absent names, and the daemon does.
io::Task<bool> is_known_absent(Request& request, Inode& directory, const std::string& name) {
    const Result<bool> takes_cache = co_await only_examines(request);
    if (!takes_cache.value_or(false)) co_return false;
    CO_ASSIGN(const bool is_allowed, co_await may_be_told(request, directory));
    co_return is_allowed&& directory.entries.is_absent(name);
}

io::Task<vfs::Named> find_in_listing(Request& request, Inode& directory, const std::string& name) {
    CO_ASSIGN(const bool will_do, co_await only_examines_or_opens(request));
    if (!will_do) co_return vfs::Named{};
    co_return co_await vfs::lookup_in_listing(directory, request.credential(), name);
}

io::Task<vfs::Named> find(Request& request, InodeRef directory, const std::string& name) {
    if (request.connection.checks_ways) CO_TRY(co_await check_reachable(request, directory));
    const bool may_use_cache = !request.connection.retries.is_retrying(request.sender);
    if (may_use_cache && vfs::may_presume_absent(*directory, name, true)) {
        CO_ASSIGN(const bool is_absent, co_await is_presumed_absent(request, *directory, name));
        if (is_absent) co_return vfs::Named{};
    }
    if (may_use_cache && directory->entries.is_absent(name)) {
        CO_ASSIGN(const bool is_absent, co_await is_known_absent(request, *directory, name));
        if (is_absent) co_return vfs::Named{};
    }
    if (may_use_cache && vfs::may_have_listed_details(*directory)) {
        Result<vfs::Named> listed = co_await find_in_listing(request, *directory, name);
        if (listed && listed->inode) co_return listed;
    }
    co_return co_await vfs::lookup(*directory, request.credential(), name, may_use_cache);
}

io::Task<void> look_up(Request& request, InodeRef directory, std::string name) {
    StaleRetries& retries = request.connection.retries;
    const InodeRef former = directory->entries.inode_named(name);
    const Result<vfs::Named> found = co_await find(request, directory, name);
    if (!found || !found->inode) retries.end(request.sender);
    if (!found) co_return co_await refuse(request, directory, name, found.error());
    if (found->inode && found->inode->is_special()) {
        const Result<void> allowed = co_await check_special_file(request, found->inode);
        if (!allowed) co_return co_await refuse(request, directory, name, allowed.error());
    }
    if (found->inode) retries.note_found(request.sender, former, found->inode);
    request.reply_entry(*found);
    co_return {};
}

// For open_by_handle_at(2) and an export by nfsd, once the kernel has forgotten the inode.
io::Task<void> look_up_by_id(Request& request, fuse_ino_t id) {
    Connection& connection = request.connection;
    const std::optional<FileHandle> handle = connection.nodes.handle_of(id);
    if (!handle) co_return Error(Layer::usage, ESTALE);
    CO_ASSIGN(const InodeRef inode,
              co_await vfs::lookup_handle(connection.superblock, request.caller(), *handle));
    if (connection.nodes.give_id(*inode) != id) co_return Error(Layer::usage, ESTALE);
    request.reply_entry({inode});
    co_return {};
}

io::Task<void> look_up_parent(Request& request, InodeRef directory) {
    CO_ASSIGN(const InodeRef parent, co_await vfs::lookup_parent(*directory, request.caller()));
    request.reply_entry({parent});
    co_return {};
}

} // namespace

void add_lookup_operations(fuse_lowlevel_ops& operations) {
    operations.lookup = [](fuse_req_t request, fuse_ino_t node, const char* text) {
        const std::string_view name = text;
        if (name == ".") return Serve<look_up_by_id>::start(request, node);
        if (name == "..") return Serve<look_up_parent>::start(request, node);
        Serve<look_up>::start(request, node, name);
    };
    operations.forget = [](fuse_req_t request, fuse_ino_t node, uint64_t lookups) {
        Connection& connection = Connection::of(request);
        connection.forget(node, lookups);
        connection.superblock.loop().expect_more();
        fuse_reply_none(request);
    };
}

} // namespace nfsrdma::fuse
