#include "fuse/permissions.hpp"

#include <fcntl.h>
#include <sys/syscall.h>

#include <climits>
#include <fstream>

#include "fuse/process.hpp"
#include "rpc/io/offload.hpp"

namespace nfsrdma::fuse {
namespace {

Error refusal() {
    return {Layer::usage, EACCES};
}

// Where the kernel asks for each name, the lookups have done the checking.
bool may_have_been_skipped(const Volume& volume, const Node& directory) {
    return directory.names_trusted_until &&
           (!volume.guards_names(directory) ||
            volume.environment.loop.recently() < *directory.names_trusted_until);
}

// Where the mode lets everyone in, groups can only shut a caller out, so its recent ones will do to let it
// pass.
io::Task<bool> may_search(Request& request, Node& directory) {
    Volume& volume = request.volume;
    if (!volume.guards_names(directory)) {
        CO_ASSIGN(const bool may_pass,
                  co_await volume.may_search(directory, volume.credentials.recent(request.sender)));
        if (may_pass) co_return true;
    }
    co_return co_await volume.may_search(directory, request.credential());
}

io::Task<bool> can_start_at_any(Request& request, const std::vector<NodeRef>& nodes) {
    const Volume& volume = request.volume;
    if (is_own_thread(request.sender.thread)) co_return true;
    std::vector<uint64_t> inodes;
    auto asking = io::offload(volume.environment.loop, [&] {
        inodes = starting_points_of(request.sender.thread, volume.device);
        return Result<void>();
    });
    CO_TRY(co_await asking);
    co_return std::ranges::any_of(nodes, [&](const NodeRef& node) {
        return std::ranges::count(inodes, volume.inode_number(*node)) > 0;
    });
}

io::Task<void> check_way_through(Request& request, NodeRef directory, NodeRef node) {
    std::vector<NodeRef> below{std::move(node)};
    while (directory && below.size() < PATH_MAX) {
        Result<bool> granted = true;
        if (may_have_been_skipped(request.volume, *directory))
            granted = co_await may_search(request, *directory);
        if (!granted && granted.error().layer() != Layer::nfs) co_return granted.error();
        if (!granted.value_or(false)) {
            CO_ASSIGN(const bool began_below, co_await can_start_at_any(request, below));
            if (began_below) co_return {};
            co_return granted ? refusal() : granted.error();
        }
        Node* parent = directory->parent();
        below.push_back(std::exchange(directory, parent != nullptr ? parent->shared_from_this() : nullptr));
    }
    co_return {};
}

// These take a path, and leave their caller with nothing through which to open the file.
bool only_examines(long number) {
    constexpr std::array numbers{
#ifdef SYS_stat
        SYS_stat,        SYS_lstat,       SYS_access,    SYS_unlink,     SYS_rmdir,      SYS_rename,
        SYS_link,        SYS_symlink,     SYS_mkdir,     SYS_mknod,      SYS_readlink,   SYS_chmod,
        SYS_chown,       SYS_lchown,      SYS_utimes,
#endif
#ifdef SYS_newfstatat
        SYS_newfstatat,
#endif
#ifdef SYS_renameat
        SYS_renameat,
#endif
        SYS_statx,       SYS_statfs,      SYS_faccessat, SYS_faccessat2, SYS_unlinkat,   SYS_renameat2,
        SYS_linkat,      SYS_symlinkat,   SYS_mkdirat,   SYS_mknodat,    SYS_readlinkat, SYS_fchmodat,
        SYS_fchownat,    SYS_utimensat,   SYS_truncate,  SYS_chdir,      SYS_execve,     SYS_bind,
        SYS_getxattr,    SYS_lgetxattr,   SYS_setxattr,  SYS_lsetxattr,  SYS_listxattr,  SYS_llistxattr,
        SYS_removexattr, SYS_lremovexattr};
    return std::ranges::count(numbers, number) > 0;
}

// As access(2)'s mode. Nothing if that cannot be told, as for O_PATH, which can be opened again in any mode.
std::optional<int> access_needed_by(const SystemCall& call) {
    if (only_examines(call.number)) return F_OK;
    uint64_t flags = call.number == SYS_openat ? call.arguments.at(2) : O_PATH;
#ifdef SYS_open
    if (call.number == SYS_open) flags = call.arguments.at(1);
    if (call.number == SYS_creat) flags = O_WRONLY;
#endif
    if ((flags & O_DIRECTORY) != 0) return F_OK;
    if ((flags & O_PATH) != 0) return std::nullopt;
    if ((flags & O_CREAT) != 0 && (flags & O_EXCL) != 0) return F_OK;
    const uint64_t mode = flags & O_ACCMODE;
    return (mode != O_WRONLY ? R_OK : 0) | (mode != O_RDONLY || (flags & O_TRUNC) != 0 ? W_OK : 0);
}

bool uses_socket(const SystemCall& call) {
    return call.number == SYS_connect || call.number == SYS_sendto || call.number == SYS_sendmsg ||
           call.number == SYS_sendmmsg;
}

bool owns(Request& request, const Node& node) {
    return request.credential()->identity().uid == node.attributes.uid;
}

} // namespace

// Which of a file's names was used is unknown, so any will do.
io::Task<void> check_reachable(Request& request, NodeRef node) {
    std::vector<NodeRef> directories;
    for (const Name& name : node->names) directories.push_back(name.directory->shared_from_this());
    Result<void> outcome;
    for (const NodeRef& directory : directories) {
        outcome = co_await check_way_through(request, directory, node);
        if (outcome) break;
    }
    co_return outcome;
}

io::Task<void> check_special_file(Request& request, NodeRef node) {
    const FileType type = node->attributes.type;
    CO_ASSIGN(const uint32_t granted, co_await request.volume.rights_of(*node, request.credential()));
    if (rights::cover(granted, type == FileType::socket ? W_OK : R_OK | W_OK, type)) co_return {};

    std::optional<SystemCall> call;
    auto asking = io::offload(request.volume.environment.loop, [&] {
        call = system_call_of(request.sender.thread);
        return Result<void>();
    });
    CO_TRY(co_await asking);
    std::optional<int> needed;
    if (call) needed = uses_socket(*call) ? W_OK : access_needed_by(*call);
    // In doubt, only the owner is let through, who could give itself the right.
    if (needed ? rights::cover(granted, *needed, type) : owns(request, *node)) co_return {};
    co_return refusal();
}

io::Task<void> check_may_link(Request& request, NodeRef node) {
    if (request.sender.uid == 0 || owns(request, *node) ||
        std::ifstream("/proc/sys/fs/protected_hardlinks").get() == '0')
        co_return {};
    CO_ASSIGN(const uint32_t granted, co_await request.volume.rights_of(*node, request.credential()));
    if (rights::cover(granted, R_OK | W_OK, node->attributes.type)) co_return {};
    co_return Error(Layer::usage, EPERM);
}

} // namespace nfsrdma::fuse
