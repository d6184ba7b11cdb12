// The settings fs.protected_*, which keep one user from setting a trap for another in a shared directory. The
// kernel cannot apply them here: it takes the sticky bit from FUSE's inodes, and grants every permission.
#include "fuse/operations.hpp"

namespace nfsrdma::fuse {
namespace {

// Whether someone whom the caller has no reason to trust can have put it into a sticky directory, being one
// of these `writers`.
bool may_be_planted(Request& request, const Inode& inode, uint32_t writers) {
    const uint32_t owner = inode.attributes().uid;
    const auto is_shared = [=](const vfs::Dentry& name) {
        const Attributes& directory = name.directory->attributes();
        return (directory.permissions & S_ISVTX) != 0 && (directory.permissions & writers) != 0 &&
               directory.uid != owner;
    };
    return std::ranges::any_of(inode.names, is_shared) && !owns(request, inode);
}

} // namespace

io::Task<void> check_may_link(Request& request, InodeRef inode) {
    if (request.sender.uid == 0 || owns(request, *inode) ||
        request.connection.processes.protection("hardlinks") == 0)
        co_return {};
    CO_ASSIGN(const uint32_t granted, co_await vfs::rights_of(*inode, request.credential()));
    if (rights::cover(granted, R_OK | W_OK, inode->attributes().type)) co_return {};
    co_return Error(Layer::usage, EPERM);
}

io::Task<void> check_may_follow(Request& request, InodeRef link) {
    if (!may_be_planted(request, *link, S_IWOTH) || request.connection.processes.protection("symlinks") == 0)
        co_return {};
    std::vector<std::string> names;
    for (const vfs::Dentry& name : link->names) names.push_back(*name.name);
    CO_ASSIGN(const bool is_last, co_await follows_at_end(request, names));
    if (is_last) co_return Error(Layer::usage, EACCES);
    co_return {};
}

io::Task<void> check_may_open_in_sticky(Request& request, InodeRef inode) {
    const FileType type = inode->attributes().type;
    if (!may_be_planted(request, *inode, S_IWOTH | S_IWGRP)) co_return {};
    // Sockets and devices have no setting.
    Processes& processes = request.connection.processes;
    const int level = type == FileType::regular ? processes.protection("regular")
                      : type == FileType::fifo  ? processes.protection("fifos")
                                                : 1;
    if (level == 0 || (level == 1 && !may_be_planted(request, *inode, S_IWOTH))) co_return {};
    CO_ASSIGN(const bool is_creating, co_await would_create(request));
    if (is_creating) co_return Error(Layer::usage, EACCES);
    co_return {};
}

} // namespace nfsrdma::fuse
