// Reading and changing attributes, and asking for permission.
#include "fuse/operations.hpp"

namespace nfsrdma::fuse {
namespace {

constexpr uint32_t privilege_bits = S_ISUID | S_ISGID;

bool reply_attributes(Request& request, Node& node, bool is_for_reader = false) {
    const struct stat status = request.volume.status_of(node);
    return request.reply(fuse_reply_attr, &status, request.volume.seconds_for_kernel(node, is_for_reader));
}

io::Task<void> refresh(Request& request, Node& node, OpenHandle* handle) {
    FileSystem& files = request.volume.files();
    const Caller caller = handle != nullptr ? handle->file->state().caller() : request.caller();
    if (node.write_back) CO_TRY(co_await node.write_back->flush());
    const Moment asked = files.now();
    const Result<Attributes> attributes = co_await files.backend().get_attributes(caller, node.handle);
    if (attributes) request.volume.learn(node, *attributes, asked);
    // The caller reached it before its removal, and a local file system would still answer.
    if (!attributes && (attributes.error().code() != ESTALE || !node.was_removed))
        co_return attributes.error();
    if (!attributes) node.attributes.links = 0;
    co_return {};
}

// The kernel forgets attributes for small reasons, such as a read that may have changed the access time.
io::Task<void> get_attributes(Request& request, NodeRef node, FileRef handle) {
    if (request.volume.seconds_of_trust_left(*node) <= 0)
        CO_TRY(co_await refresh(request, *node, handle.get()));
    reply_attributes(request, *node, handle != nullptr);
    co_return {};
}

TimeChange time_change(const timespec& time, bool is_set, bool is_now) {
    if (!is_set) return {};
    if (is_now) return {TimeChange::To::server_time, {}};
    return {TimeChange::To::given_time, {time.tv_sec, static_cast<uint32_t>(time.tv_nsec)}};
}

AttributeChanges changes_from(const struct stat& wanted, int fields) {
    const auto has = [fields](int field) { return (fields & field) != 0; };
    AttributeChanges changes;
    // A mode beside these is the kernel clearing set-id bits, which is for the server to do.
    if (has(FUSE_SET_ATTR_MODE) && !has(FUSE_SET_ATTR_SIZE | FUSE_SET_ATTR_UID | FUSE_SET_ATTR_GID)) {
        changes.permissions = wanted.st_mode & 07777;
    }
    if (has(FUSE_SET_ATTR_UID)) changes.uid = wanted.st_uid;
    if (has(FUSE_SET_ATTR_GID)) changes.gid = wanted.st_gid;
    if (has(FUSE_SET_ATTR_SIZE)) changes.size = wanted.st_size;
    changes.accessed = time_change(wanted.st_atim, has(FUSE_SET_ATTR_ATIME), has(FUSE_SET_ATTR_ATIME_NOW));
    changes.modified = time_change(wanted.st_mtim, has(FUSE_SET_ATTR_MTIME), has(FUSE_SET_ATTR_MTIME_NOW));
    return changes;
}

// Before a write to a set-id file the kernel clears those bits as the writer, who may not own it.
bool is_prelude_to_write(const Node& node, const AttributeChanges& changes) {
    const uint32_t held = node.attributes.permissions;
    return node.writers > 0 && changes.permissions && *changes.permissions != held &&
           (*changes.permissions | (held & privilege_bits)) == held;
}

io::Task<void> set_attributes(Request& request, NodeRef node, struct stat wanted, int fields,
                              FileRef handle) {
    Volume& volume = request.volume;
    const AttributeChanges changes = changes_from(wanted, fields);
    OpenFile* file = handle ? &handle->file->state() : nullptr;
    const Caller caller = request.caller();
    // Buffered data is committed first, and the attributes are from after that.
    if (node->write_back && !node->write_back->is_clean()) CO_TRY(co_await node->write_back->sync());
    const Moment asked = volume.files().now();
    Result<Attributes> changed = co_await volume.files().set_attributes(caller, node->handle, changes, file);
    if (!changed && changed.error().code() == EPERM && is_prelude_to_write(*node, changes)) {
        changed = co_await volume.files().get_attributes(caller, node->handle);
    }
    if (!changed) {
        volume.note_changed(*node);
        co_return changed.error();
    }
    volume.learn_change(*node, *changed, asked);
    if (reply_attributes(request, *node)) node->kernel_size.impose(node->attributes.size);
    co_return {};
}

io::Task<void> check_access(Request& request, NodeRef node, int mode) {
    CO_ASSIGN(const uint32_t granted, co_await request.volume.rights_of(*node, request.credential()));
    if (!rights::cover(granted, mode, node->attributes.type)) co_return Error(Layer::nfs, EACCES);
    co_return {};
}

io::Task<void> read_link(Request& request, NodeRef node) {
    if (!node->link_target) {
        const Caller caller = request.caller();
        CO_ASSIGN(std::string target, co_await request.volume.backend().read_link(caller, node->handle));
        node->link_target = std::make_unique<std::string>(std::move(target));
    }
    request.reply(fuse_reply_readlink, node->link_target->c_str());
    co_return {};
}

io::Task<void> space_usage(Request& request, NodeRef node) {
    Backend& backend = request.volume.backend();
    const Caller caller = request.caller();
    CO_ASSIGN(const SpaceUsage usage, co_await backend.space_usage(caller, node->handle));
    struct statvfs space{};
    space.f_bsize = space.f_frsize = io::page_size;
    space.f_blocks = usage.total_bytes / io::page_size;
    space.f_bfree = usage.free_bytes / io::page_size;
    space.f_bavail = usage.available_bytes / io::page_size;
    space.f_files = usage.total_files;
    space.f_ffree = usage.free_files;
    space.f_favail = usage.available_files;
    space.f_namemax = backend.limits().max_name;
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
