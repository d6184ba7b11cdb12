// The permission checks that never reach the server, and that the kernel leaves to a FUSE daemon. Its own
// (default_permissions) go by the mode alone, and would refuse what an ACL grants.
#include <fcntl.h>

#include <climits>

#include "fuse/operations.hpp"

namespace nfsrdma::fuse {
namespace {

// All that is known of an anonymous caller is what its user has open.
bool user_has_any_open(Request& request, const std::vector<InodeRef>& inodes) {
    const uint32_t uid = request.credential()->identity().uid;
    const auto has_file_open = [uid](const InodeRef& inode) {
        return std::ranges::any_of(inode->contexts, [uid](const OpenContext& open) {
            return open.credential->identity().uid == uid;
        });
    };
    const auto is_open_directory = [&](const auto& item) {
        const vfs::Directory& open = item.second->directory;
        return open.credential()->identity().uid == uid && std::ranges::count(inodes, open.inode()) > 0;
    };
    return std::ranges::any_of(inodes, has_file_open) ||
           std::ranges::any_of(request.connection.listings, is_open_directory);
}

io::Task<bool> can_start_at_any(Request& request, const std::vector<InodeRef>& inodes) {
    if (request.sender.is_anonymous()) co_return user_has_any_open(request, inodes);
    std::vector<uint64_t> numbers(inodes.size());
    std::ranges::transform(inodes, numbers.begin(),
                           [](const InodeRef& inode) { return inode_number(*inode); });
    auto looking = request.connection.processes.can_start_at_any(request.sender.thread, std::move(numbers));
    co_return co_await looking;
}

io::Task<void> check_way_through(Request& request, InodeRef directory, InodeRef inode) {
    std::vector<InodeRef> below{std::move(inode)};
    while (directory && below.size() < PATH_MAX) {
        Result<bool> granted = true;
        // Where the kernel asks for each name, the lookups have done the checking.
        if (directory->entries.may_be_skipped() || below.back()->entries.is_exposed())
            granted = co_await may_search(request, *directory);
        if (!granted && granted.error().layer() != Layer::nfs) co_return granted.error();
        if (!granted.value_or(false)) {
            CO_ASSIGN(const bool began_below, co_await can_start_at_any(request, below));
            if (began_below) co_return {};
            co_return granted ? Error(Layer::usage, EACCES) : granted.error();
        }
        Inode* parent = directory->parent();
        below.push_back(std::exchange(directory, parent != nullptr ? parent->ref() : nullptr));
    }
    co_return {};
}

} // namespace

bool owns(Request& request, const Inode& inode) {
    return request.credential()->identity().uid == inode.attributes().uid;
}

// Where the mode lets everyone in, groups can only shut a caller out, so its recent ones will do to let it
// pass.
io::Task<bool> may_search(Request& request, Inode& directory) {
    if (!directory.entries.is_guarded()) {
        CO_ASSIGN(const bool may_pass,
                  co_await vfs::may_search(directory, request.connection.credentials.recent(request.sender)));
        if (may_pass) co_return true;
    }
    co_return co_await vfs::may_search(directory, request.credential());
}

// Which of a file's names was used is unknown, so any will do.
io::Task<void> check_reachable(Request& request, InodeRef inode) {
    // No folder on the way to the top of a Kerberos export has asked for a ticket.
    if (inode->needs_ticket() && inode->superblock.policy().is_shared &&
        (inode->parent() == nullptr || !inode->parent()->needs_ticket())) {
        const Result<uint32_t> known = co_await vfs::rights_of(*inode, request.credential());
        if (rpc::lacks_ticket(known)) co_return known.error();
    }
    std::vector<InodeRef> directories;
    for (const vfs::Dentry& name : inode->names) directories.push_back(name.directory->ref());
    Result<void> outcome;
    for (const InodeRef& directory : directories) {
        outcome = co_await check_way_through(request, directory, inode);
        if (outcome) break;
    }
    co_return outcome;
}

io::Task<void> check_special_file(Request& request, InodeRef inode) {
    CO_TRY(co_await check_may_open_in_sticky(request, inode));
    const FileType type = inode->attributes().type;
    CO_ASSIGN(const uint32_t granted, co_await vfs::rights_of(*inode, request.credential()));
    if (rights::cover(granted, R_OK | W_OK, type)) co_return {};

    CO_ASSIGN(const std::optional<int> needed, co_await access_intended(request));
    if (!needed && type == FileType::socket && rights::cover(granted, W_OK, type)) co_return {};
    // In doubt, only the owner is let through, who could give itself the right.
    if (needed ? rights::cover(granted, *needed, type) : owns(request, *inode)) co_return {};
    co_return Error(Layer::usage, EACCES);
}

} // namespace nfsrdma::fuse
