// Extended attributes.
#include "fuse/operations.hpp"
#include "lib/core/text.hpp"

namespace nfsrdma::fuse {
namespace {

Result<void> reply_value(Request& request, const std::string& value, size_t room) {
    if (room == 0) request.reply(fuse_reply_xattr, value.size());
    if (room != 0 && value.size() > room) return Error(Layer::usage, ERANGE);
    request.reply(fuse_reply_buf, value.data(), value.size());
    return {};
}

io::Task<void> get_xattr(Request& request, NodeRef node, std::string name, size_t room) {
    const Caller caller = request.caller();
    CO_ASSIGN(const std::string value,
              co_await request.volume.backend().get_xattr(caller, node->handle, name));
    co_return reply_value(request, value, room);
}

io::Task<void> list_xattrs(Request& request, NodeRef node, size_t room) {
    const Caller caller = request.caller();
    CO_ASSIGN(const auto names, co_await request.volume.backend().list_xattrs(caller, node->handle));
    co_return reply_value(request, text::terminate_each(names), room);
}

// An ACL changes the mode and everyone's rights.
void note_xattr_changed(Volume& volume, Node& node) {
    volume.note_changed(node);
    node.rights.clear();
    volume.notifier.expire_attributes(volume.nodes.id_of(node));
    if (node.is_directory()) volume.distrust_children(node);
}

io::Task<void> set_xattr(Request& request, NodeRef node, std::string name, std::string value, int flags) {
    CO_ASSIGN(const XattrMode mode, xattr_mode_of(flags));
    const Caller caller = request.caller();
    // A new ACL could refuse the writes that are still buffered.
    if (node->write_back && name.starts_with("system.")) CO_TRY(co_await node->write_back->sync());
    CO_TRY(co_await request.volume.backend().set_xattr(caller, node->handle, name, value, mode));
    note_xattr_changed(request.volume, *node);
    co_return {};
}

io::Task<void> remove_xattr(Request& request, NodeRef node, std::string name) {
    const Caller caller = request.caller();
    CO_TRY(co_await request.volume.backend().remove_xattr(caller, node->handle, name));
    note_xattr_changed(request.volume, *node);
    co_return {};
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
