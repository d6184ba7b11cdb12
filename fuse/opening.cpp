// Opening and closing files, with close-to-open consistency.
#include <fcntl.h>

#include "fuse/operations.hpp"

namespace nfsrdma::fuse {
namespace {

// The kernel's __FMODE_EXEC, which marks execve's open.
constexpr int open_to_execute = 0x20;

// OPEN names an inode, which the kernel found through names that it may have cached long ago.
io::Task<void> check_path(Request& request, Node& node) {
    Volume& volume = request.volume;
    if (!volume.options.close_to_open || node.names.empty() || volume.backend().is_delegated(node.handle))
        co_return {};
    if (&node.names.front() != &node.names.back()) co_return send_back(); // which was used is unknown

    const Name& known = node.names.front();
    if (!known.io::ListHook<ByTrust>::is_linked() && volume.guards_names(*known.directory))
        co_return {}; // just looked up

    const NodeRef directory = known.directory->shared_from_this();
    const std::string name = *known.text;
    const Caller caller = request.caller();
    CO_ASSIGN(const Entry found, co_await volume.backend().lookup(caller, directory->handle, name));
    if (found.handle != node.handle) co_return send_back();
    co_return {};
}

bool has_no_name(const Volume& volume, const Node& node) {
    return node.names.empty() && volume.files().silly_renames().hidden_name_of(node.handle) == nullptr;
}

FileRef adopt(Volume& volume, const NodeRef& node, std::unique_ptr<File> file) {
    auto handle = std::make_shared<OpenHandle>();
    handle->node = node;
    handle->file = std::move(file);
    handle->held_for_kernel = handle;
    volume.open_files.push_back(*handle);
    ++node->opens;
    if (handle->file->state().mode.write) {
        ++node->writers;
        node->write_back = handle->file->write_back();
    }
    return handle;
}

fuse_file_info describe_open(const FileRef& handle, int flags) {
    Node& node = *handle->node;
    const Stamp stamp(node.attributes);
    fuse_file_info info{};
    info.fh = reinterpret_cast<uintptr_t>(handle.get());
    // Otherwise the kernel would wait for O_DIRECT I/O in a way that no signal can end.
    info.direct_io = (flags & O_DIRECT) != 0;
    info.keep_cache = std::exchange(node.cached_pages, stamp) == stamp;
    return info;
}

// The path is checked beside the open, unless the open would truncate what may be the wrong file.
io::Task<FileRef> open_checked(Request& request, const NodeRef& node, int flags, bool check) {
    Volume& volume = request.volume;
    io::TaskGroup checking(volume.environment.loop);
    if (check) checking.spawn(check_path(request, *node).under(request.cancellation()));
    if ((flags & O_TRUNC) != 0) {
        const Result<void> checked_first = co_await checking.join();
        if (!checked_first || (check && has_no_name(volume, *node))) co_return send_back();
    }
    auto file = co_await volume.files().open(request.credential(), node->handle, flags,
                                             (flags & open_to_execute) != 0);
    const FileRef handle = file ? adopt(volume, node, std::move(*file)) : nullptr;
    const Result<void> checked = co_await checking.join();
    // sendfile and mmap go by the kernel's idea of the size, which only a lookup can correct in time.
    const bool was_resized = check && handle && volume.options.close_to_open && (flags & O_TRUNC) == 0 &&
                             handle->file->attributes().size != node->kernel_size.likely();
    // A server may open a removed file for a moment longer, and the check may have come before the removal.
    const bool was_removed = check && has_no_name(volume, *node);
    if (checked && !was_resized && !was_removed) co_return handle ? Result<FileRef>(handle) : file.error();
    if (handle) (void)co_await close_file(volume, handle);
    co_return send_back();
}

// An append that was placed at the old size must not land afterwards.
io::Task<FileRef> open_and_truncate(Request& request, const NodeRef& node, int flags, bool check) {
    Volume& volume = request.volume;
    while (node->appends > 0) CO_TRY(co_await volume.size_settled.wait_unless_cancelled());
    const Moment asked = volume.files().now();
    CO_ASSIGN(const FileRef handle, co_await open_checked(request, node, flags, check));
    volume.learn_change(*node, handle->file->attributes(), asked);
    volume.notifier.expire_attributes(volume.nodes.id_of(*node));
    node->kernel_size.offer(0);
    if (node->writers > 1) node->kernel_size.give_up_lower_bound();
    co_return handle;
}

// The reply carries no attributes, so the kernel's must be gone before it is sent.
io::Task<FileRef> open_and_learn(Request& request, const NodeRef& node, int flags) {
    Volume& volume = request.volume;
    // The path of a retry has just been checked.
    const auto retry = volume.retries.arrive(request.sender.thread, *node);
    if ((flags & O_TRUNC) != 0) {
        request.will_change_arguments();
        ++node->truncating_opens;
        Result<FileRef> handle = co_await open_and_truncate(request, node, flags, !retry);
        --node->truncating_opens;
        volume.size_settled.notify_all();
        co_return handle;
    }
    const Moment asked = volume.files().now();
    CO_ASSIGN(const FileRef handle, co_await open_checked(request, node, flags, !retry));
    if (volume.options.close_to_open) volume.learn_aside(*node, handle->file->attributes(), asked);
    co_return handle;
}

io::Task<void> open_file(Request& request, NodeRef node, fuse_file_info given) {
    Volume& volume = request.volume;
    const int flags = given.flags;
    CO_ASSIGN(const FileRef handle, co_await open_and_learn(request, node, flags));
    const fuse_file_info info = describe_open(handle, flags);
    if (request.reply(fuse_reply_open, &info)) co_return {};
    node->cached_pages.reset();
    co_return co_await close_file(volume, handle);
}

io::Task<void> create_file(Request& request, NodeRef directory, std::string name, mode_t mode,
                           fuse_file_info given) {
    Volume& volume = request.volume;
    CO_TRY(check_name(name));
    volume.retries.end(request.sender.thread);
    const Moment asked = volume.files().now();
    auto file =
        co_await volume.files().create(request.credential(), directory->handle, name, given.flags, mode);
    volume.note_changed(*directory);
    // Another client has put something else there, which the kernel must look at itself.
    if (!file && (file.error().code() == ELOOP || file.error().code() == ENXIO)) co_return send_back();
    if (!file) co_return file.error();

    const Entry created{(*file)->handle(), (*file)->attributes()};
    const FileRef handle = adopt(volume, volume.nodes.find_or_add(created), std::move(*file));
    if (handle->node->lookups > 0) {
        handle->node->kernel_size.give_up_lower_bound();
        if ((given.flags & O_TRUNC) != 0) volume.learn_change(*handle->node, created.attributes, asked);
    }
    const fuse_entry_param entry =
        volume.describe(*directory, name, *handle->node, created.attributes, asked);
    const fuse_file_info info = describe_open(handle, given.flags);
    if (request.reply(fuse_reply_create, &entry, &info)) {
        NodeTable::count_lookup(*handle->node);
        co_return {};
    }
    handle->node->cached_pages.reset();
    co_return co_await close_file(volume, handle);
}

// Every close(2) comes here, a child's at exec too. So it reports a failed write, but does not count it as
// seen.
io::Task<void> flush_file(Request& request, NodeRef node, fuse_file_info info) {
    const FileRef handle = Handle::of<OpenHandle>(info);
    request.watch_caller();
    if (std::exchange(node->has_lent_attributes, false))
        request.volume.notifier.expire_attributes(request.volume.nodes.id_of(*node));
    Result<void> synced;
    if (handle->file->state().mode.write) {
        synced = co_await handle->file->commit();
        if (synced) synced = handle->file->report_at_close();
    }
    const Result<void> released =
        co_await release_range_locks(request.volume, *handle->file, info.lock_owner);
    co_return synced ? released : synced;
}

// The kernel holds the inode until the reply, which keeps the node's names for an unlink to find.
io::Task<void> release_file(Request& request, NodeRef /*node*/, FileRef handle) {
    co_return co_await close_file(request.volume, handle);
}

} // namespace

io::Task<void> close_file(Volume& volume, FileRef handle) {
    Node& node = *handle->node;
    handle->held_for_kernel.reset();
    handle->unlink();
    --node.opens;
    if (handle->file->state().mode.write) --node.writers;
    const Result<void> closed = co_await handle->file->close().under(&volume.uncancellable);
    volume.closed_a_file.notify_all();
    co_return closed;
}

void add_opening_operations(fuse_lowlevel_ops& operations) {
    operations.open = Serve<open_file>::start;
    operations.create = Serve<create_file, Kind::change>::start;
    operations.flush = Serve<flush_file, Kind::state>::start;
    operations.release = Serve<release_file, Kind::state>::start;
}

} // namespace nfsrdma::fuse
