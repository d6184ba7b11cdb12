// Extended attributes.
#include "fuse/operations.hpp"

namespace nfsrdma::fuse {
namespace {

Result<void> reply_value(Request& request, const std::string& value, size_t room) {
    if (room == 0) request.reply(fuse_reply_xattr, value.size());
    if (room != 0 && value.size() > room) return Error(Layer::usage, ERANGE);
    request.reply(fuse_reply_buf, value.data(), value.size());
    return {};
}

io::Task<void> get_xattr(Request& request, InodeRef inode, std::string name, size_t room) {
    CO_ASSIGN(const std::string value, co_await vfs::get_xattr(*inode, request.credential(), name));
    co_return reply_value(request, value, room);
}

io::Task<void> list_xattrs(Request& request, InodeRef inode, size_t room) {
    CO_ASSIGN(const std::string names, co_await vfs::list_xattrs(*inode, request.caller()));
    co_return reply_value(request, names, room);
}

io::Task<void> set_xattr(Request& request, InodeRef inode, std::string name, std::string value, int flags) {
    co_return co_await vfs::set_xattr(*inode, request.credential(), name, value, flags);
}

io::Task<void> remove_xattr(Request& request, InodeRef inode, std::string name) {
    co_return co_await vfs::remove_xattr(*inode, request.credential(), name);
}

} // namespace

void add_xattr_operations(fuse_lowlevel_ops& operations) {
    operations.getxattr = [](fuse_req_t request, fuse_ino_t node, const char* name, size_t room) {
        // The kernel asks for this before every write.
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
