// fcntl and flock locks, which are also the points at which caches are made consistent.
#include <fcntl.h>
#include <sys/file.h>

#include "fuse/operations.hpp"
#include "lib/core/locking.hpp"

namespace nfsrdma::fuse {
namespace {

Lock lock_from(const struct flock& range, uint64_t owner) {
    Lock lock = Lock::of(lock_type_of(range.l_type), static_cast<uint64_t>(range.l_start),
                         static_cast<uint64_t>(range.l_len));
    lock.owner = {owner, false};
    lock.pid = range.l_pid;
    return lock;
}

// Whoever held the lock before may have changed the file.
io::Task<void> forget_cached_data(Volume& volume, Node& node, File& file) {
    const Caller caller = file.state().caller();
    const Moment asked = volume.files().now();
    const Result<Attributes> attributes = co_await volume.files().get_attributes(caller, node.handle);
    if (attributes) volume.learn(node, *attributes, asked);
    co_return co_await volume.notifier.drop_pages(volume.nodes.id_of(node));
}

io::Task<void> change_lock(Request& request, OpenHandle& handle, Lock lock, bool may_wait) {
    Volume& volume = request.volume;
    Node& node = *handle.node;
    const bool had_locks = volume.backend().holds_locks(handle.file->state(), lock.owner);
    if (lock.type == LockType::none && !had_locks) co_return {};
    // Dropping pages writes out those that were changed through a mapping.
    if (had_locks && lock.type != LockType::exclusive && node.writers > 0)
        CO_TRY(co_await volume.notifier.drop_pages(volume.nodes.id_of(node)));

    LockWait wait(volume.environment.loop);
    request.on_interrupt([&wait] { wait.interrupt(); });
    const Result<void> outcome =
        co_await set_lock(volume.files(), *handle.file, lock, may_wait ? &wait : nullptr);
    request.on_interrupt(nullptr);
    if (!outcome || lock.type == LockType::none) co_return outcome;

    CO_TRY(co_await forget_cached_data(volume, node, *handle.file));
    if (request.reply(fuse_reply_err, 0)) co_return {};
    // The caller was killed while the server granted it, and may have closed its files already.
    lock.type = LockType::none;
    co_return co_await set_lock(volume.files(), *handle.file, lock, nullptr);
}

io::Task<void> set_range_lock(Request& request, NodeRef /*node*/, fuse_file_info info, struct flock range,
                              bool may_wait) {
    const FileRef handle = Handle::of<OpenHandle>(info);
    const Lock lock = lock_from(range, info.lock_owner);
    co_return co_await change_lock(request, *handle, lock, may_wait);
}

io::Task<void> set_flock(Request& request, NodeRef /*node*/, fuse_file_info info, int operation) {
    const FileRef handle = Handle::of<OpenHandle>(info);
    const LockType type = (operation & LOCK_UN) != 0   ? LockType::none
                          : (operation & LOCK_SH) != 0 ? LockType::shared
                                                       : LockType::exclusive;
    const Lock lock{.type = type, .owner = {info.lock_owner, true}, .pid = request.sender.thread};
    co_return co_await change_lock(request, *handle, lock, (operation & LOCK_NB) == 0);
}

io::Task<void> test_range_lock(Request& request, NodeRef /*node*/, fuse_file_info info, struct flock range) {
    const FileRef handle = Handle::of<OpenHandle>(info);
    const Lock lock = lock_from(range, info.lock_owner);
    CO_ASSIGN(const std::optional<Lock> conflict,
              co_await test_lock(request.volume.files(), *handle->file, lock));
    range.l_type = F_UNLCK;
    if (conflict) {
        range = {.l_type = fcntl_type_of(conflict->type),
                 .l_whence = SEEK_SET,
                 .l_start = static_cast<off_t>(conflict->start),
                 .l_len = static_cast<off_t>(conflict->length()),
                 .l_pid = conflict->pid};
    }
    request.reply(fuse_reply_lock, &range);
    co_return {};
}

} // namespace

io::Task<void> release_range_locks(Volume& volume, File& file, uint64_t owner) {
    const Lock everything{.owner = {owner, false}};
    if (!volume.backend().holds_locks(file.state(), everything.owner)) co_return {};
    co_return co_await set_lock(volume.files(), file, everything, nullptr);
}

// The kernel keeps a kind of lock by itself unless INIT asks for it.
void add_lock_operations(fuse_lowlevel_ops& operations) {
    operations.getlk = Serve<test_range_lock>::start;
    operations.setlk = Serve<set_range_lock>::start;
    operations.flock = Serve<set_flock>::start;
}

} // namespace nfsrdma::fuse
