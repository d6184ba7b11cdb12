// fcntl and flock locks, which are also the points at which caches are made consistent.
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "fuse/operations.hpp"
#include "fuse/process.hpp"
#include "lib/core/locking.hpp"
#include "rpc/io/offload.hpp"

namespace nfsrdma::fuse {
namespace {

Lock lock_from(const struct flock& range, uint64_t owner) {
    Lock lock = Lock::of(lock_type_of(range.l_type), static_cast<uint64_t>(range.l_start),
                         static_cast<uint64_t>(range.l_len));
    lock.owner = {owner, false};
    lock.pid = range.l_pid;
    return lock;
}

// Only a reply is sure to set the kernel's size, so this looks at the file through its locker's descriptor.
io::Task<void> teach_kernel_size(Request& request, Node& node) {
    constexpr int most_attempts = 8;
    Volume& volume = request.volume;
    const uint64_t inode = volume.inode_number(node);
    const uint64_t size = node.attributes.size;
    bool is_taken = false;
    auto looking = io::offload(volume.environment.loop, [&] {
        const std::vector<HeldFile> held = open_files_of(request.sender.thread, volume.device);
        const auto file = std::ranges::find(held, inode, &HeldFile::inode);
        for (int attempt = 0; file != held.end() && !is_taken && attempt < most_attempts; ++attempt) {
            struct statx status{};
            is_taken = statx(AT_FDCWD, file->link.c_str(), AT_STATX_FORCE_SYNC, STATX_SIZE, &status) == 0 &&
                       statx(AT_FDCWD, file->link.c_str(), AT_STATX_DONT_SYNC, STATX_SIZE, &status) == 0 &&
                       status.stx_size == size;
        }
        return Result<void>();
    });
    CO_TRY(co_await looking);
    if (is_taken && node.attributes.size == size) node.kernel_size.confirm(size);
    co_return {};
}

// Whoever held the lock before may have changed the file. The kernel must have its size too, since it places
// a write with RWF_APPEND by itself, and does not say that it is one.
io::Task<void> forget_cached_data(Request& request, Node& node, File& file) {
    Volume& volume = request.volume;
    const fuse_ino_t id = volume.nodes.id_of(node);
    const Caller caller = file.state().caller();
    CO_TRY(co_await volume.revalidate(node, caller));
    if (node.writers > 0 && !node.kernel_size.is_exactly(node.attributes.size)) {
        // This needs no /proc, but can only raise the size, and not on every kernel.
        node.kernel_size.note_write(node.attributes.size, false);
        volume.notifier.extend(id, node.attributes.size);
        CO_TRY(co_await teach_kernel_size(request, node));
    }
    co_return co_await volume.notifier.drop_pages(id);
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

    const Result<void> forgotten = co_await forget_cached_data(request, node, *handle.file);
    if (forgotten && request.reply(fuse_reply_err, 0)) co_return {};
    // Giving it up would take part of the earlier locks with it. The caller's close releases them all.
    if (!forgotten && had_locks) co_return forgotten;

    // If the caller was killed while the server granted it, it may have closed its files already.
    lock.type = LockType::none;
    const Result<void> undone = co_await set_lock(volume.files(), *handle.file, lock, nullptr);
    co_return forgotten ? undone : forgotten;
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
    operations.getlk = Serve<test_range_lock, Kind::state>::start;
    operations.setlk = Serve<set_range_lock, Kind::state>::start;
    operations.flock = Serve<set_flock, Kind::state>::start;
}

} // namespace nfsrdma::fuse
