// Extended attributes.
#include "fuse/operations.hpp"

namespace nfsrdma::fuse {
namespace {

constexpr int acls_ahead = 32;

void prefetch_acls_after(Connection& connection, Inode& inode, const rpc::SharedCredential& credential) {
    InodeRef next = inode.ref();
    for (int count = 0; count < acls_ahead; ++count) {
        next = connection.nodes.find(KernelInode::of(*next).next_listed);
        if (!next) return;
        vfs::prefetch_posix_acls(*next, credential);
    }
}

// Two in a row are enough.
void note_asked_for_acl(Request& request, Inode& inode) {
    KernelInode& known = KernelInode::of(inode);
    if (std::exchange(known.was_asked_for_acl, true)) return;
    if (const InodeRef next = request.connection.nodes.find(known.next_listed))
        KernelInode::of(*next).follows_one_asked = true;
    if (known.follows_one_asked) prefetch_acls_after(request.connection, inode, request.credential());
}

Result<void> reply_value(Request& request, const std::string& value, size_t room) {
    if (room == 0) request.reply(fuse_reply_xattr, value.size());
    if (room != 0 && value.size() > room) return Error(Layer::usage, ERANGE);
    request.reply(fuse_reply_buf, value.data(), value.size());
    return {};
}

io::Task<void> get_xattr(Request& request, InodeRef inode, std::string name, size_t room) {
    if (vfs::is_posix_acl(name)) note_asked_for_acl(request, *inode);
    CO_ASSIGN(const std::string value, co_await vfs::get_xattr(*inode, request.credential(), name));
    co_return reply_value(request, value, room);
}

io::Task<void> list_xattrs(Request& request, InodeRef inode, size_t room) {
    CO_ASSIGN(const std::string names, co_await vfs::list_xattrs(*inode, request.caller()));
    co_return reply_value(request, names, room);
}

io::Task<void> prepare_change(Request& request, InodeRef inode, const std::string& name) {
    // A rule of xattr_permission(), which never sees the sticky bit of a FUSE inode.
    const bool is_sticky = inode->is_directory() && (inode->attributes().permissions & S_ISVTX) != 0;
    if (name.starts_with("user.") && is_sticky && request.sender.uid != 0 && !owns(request, *inode))
        co_return Error(Layer::usage, EPERM);
    // Under a new ACL, a mapping's pages could be refused.
    if (name.starts_with("system.") && may_be_mapped_to_write(*inode)) CO_TRY(co_await collect_pages(inode));
    co_return {};
}

io::Task<void> set_xattr(Request& request, InodeRef inode, std::string name, std::string value, int flags) {
    CO_TRY(co_await prepare_change(request, inode, name));
    co_return co_await vfs::set_xattr(*inode, request.credential(), name, value, flags);
}

io::Task<void> remove_xattr(Request& request, InodeRef inode, std::string name) {
    CO_TRY(co_await prepare_change(request, inode, name));
    co_return co_await vfs::remove_xattr(*inode, request.credential(), name);
}

} // namespace

void note_listed(Connection& connection, Listing& listing, const std::vector<InodeRef>& inodes) {
    const InodeRef earlier = connection.nodes.find(listing.last_told);
    Inode* previous = earlier.get();
    for (const InodeRef& inode : inodes) {
        if (inode->attributes().type == FileType::symlink) continue;
        KernelInode& known = KernelInode::of(*inode);
        known.next_listed = 0;
        known.was_asked_for_acl = false;
        known.follows_one_asked = previous != nullptr && KernelInode::of(*previous).was_asked_for_acl;
        if (previous != nullptr) KernelInode::of(*previous).next_listed = known.id;
        previous = inode.get();
        listing.last_told = known.id;
    }
    if (earlier && KernelInode::of(*earlier).was_asked_for_acl)
        prefetch_acls_after(connection, *earlier, listing.directory.credential());
}

void add_xattr_operations(fuse_lowlevel_ops& operations) {
    operations.getxattr = [](fuse_req_t request, fuse_ino_t node, const char* name, size_t room) {
        // The kernel asks for security.capability before a file's first write.
        if (std::string_view(name).starts_with("security.")) {
            fuse_reply_err(request, EOPNOTSUPP);
        } else {
            Serve<get_xattr>::start(request, node, name, room);
        }
    };
    operations.setxattr = [](fuse_req_t request, fuse_ino_t node, const char* name, const char* value,
                             size_t size, int flags) {
        Serve<set_xattr, Kind::change>::start(request, node, name, std::string_view(value, size), flags);
    };
    operations.listxattr = Serve<list_xattrs>::start;
    operations.removexattr = Serve<remove_xattr, Kind::change>::start;
}

} // namespace nfsrdma::fuse
