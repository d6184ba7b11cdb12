// fcntl and flock locks, which are also the points at which caches are made consistent.
#include <fcntl.h>
#include <sys/file.h>

#include "fuse/operations.hpp"

namespace nfsrdma::fuse {
namespace {

FileLock lock_from(const struct flock& range, uint64_t owner) {
    FileLock lock = FileLock::of(lock_type_of(range.l_type), static_cast<uint64_t>(range.l_start),
                                 static_cast<uint64_t>(range.l_len));
    lock.owner = {owner};
    lock.pid = range.l_pid;
    return lock;
}

// The kernel places a write with RWF_APPEND by itself, and does not say that it is one. So it must have the
// size that the last holder of the lock has left.
io::Task<void> teach_kernel_size(Request& request, Inode& inode) {
    const uint64_t size = inode.attributes().size;
    if (inode.writers == 0 || KernelInode::of(inode).size.is_exactly(size)) co_return {};
    if (KernelInode::of(inode).size.at_least() < size) {
        CO_TRY(co_await inode.superblock.kernel().extend(inode, size));
        KernelInode::of(inode).size.note_write(size, false);
    }
    // Only a reply can lower it, and asking for one takes a caller that can be seen.
    CO_ASSIGN(const bool is_taken, co_await request.connection.processes.stat_until_size(
                                       request.sender.thread, inode_number(inode), size));
    if (is_taken && inode.attributes().size == size) KernelInode::of(inode).size.confirm(size);
    co_return {};
}

// close(2) does not wait for the RELEASE that frees an open's own locks. Until then they would be in the way,
// or be taken for those of a new open: their owner is named after an address, which the kernel uses again.
io::Task<void> await_closed_locks(Request& request, const vfs::OpenFile& file) {
    const auto is_another_locker = [&file](const OpenContext& open) {
        return open.may_hold_locks && &open != &file.context();
    };
    if (std::ranges::none_of(file.inode().contexts, is_another_locker)) co_return {};
    co_return co_await request.connection.await_releases(request, file.inode());
}

io::Task<void> change_lock(Request& request, OpenHandle& handle, FileLock lock, bool may_wait) {
    vfs::OpenFile& file = *handle.file;
    if (lock.type != LockType::none) CO_TRY(co_await await_closed_locks(request, file));
    const bool had_locks = file.holds_locks(lock.owner);
    if (lock.type == LockType::none && !had_locks) co_return {};

    vfs::LockWait wait(file.inode().superblock.loop());
    request.on_interrupt([&wait] { wait.interrupt(); });
    const Result<void> outcome = co_await vfs::set_lock(file, lock, may_wait ? &wait : nullptr);
    request.on_interrupt(nullptr);
    if (!outcome || lock.type == LockType::none) co_return outcome;

    const Result<void> taught = co_await teach_kernel_size(request, file.inode());
    if (taught && request.reply(fuse_reply_err, 0)) co_return {};
    // Giving it up would take part of the earlier locks with it. The caller's close releases them all.
    if (!taught && had_locks) co_return taught;

    // If the caller was killed while the server granted it, it may have closed its files already.
    lock.type = LockType::none;
    const Result<void> undone = co_await vfs::set_lock(file, lock, nullptr);
    co_return taught ? undone : taught;
}

io::Task<void> set_range_lock(Request& request, InodeRef /*inode*/, fuse_file_info info, struct flock range,
                              bool may_wait) {
    const FileRef handle = request.connection.open_files.named_in(info);
    const FileLock lock = lock_from(range, info.lock_owner);
    co_return co_await change_lock(request, *handle, lock, may_wait);
}

io::Task<void> set_flock(Request& request, InodeRef /*inode*/, fuse_file_info info, int operation) {
    const FileRef handle = request.connection.open_files.named_in(info);
    const LockType type = (operation & LOCK_UN) != 0   ? LockType::none
                          : (operation & LOCK_SH) != 0 ? LockType::shared
                                                       : LockType::exclusive;
    const FileLock lock{
        .type = type, .owner = {info.lock_owner}, .pid = request.sender.thread, .is_flock = true};
    co_return co_await change_lock(request, *handle, lock, (operation & LOCK_NB) == 0);
}

io::Task<void> test_range_lock(Request& request, InodeRef /*inode*/, fuse_file_info info,
                               struct flock range) {
    const FileRef handle = request.connection.open_files.named_in(info);
    const FileLock lock = lock_from(range, info.lock_owner);
    CO_TRY(co_await await_closed_locks(request, *handle->file));
    CO_ASSIGN(const std::optional<FileLock> conflict, co_await vfs::test_lock(*handle->file, lock));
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

// The kernel keeps a kind of lock by itself unless INIT asks for it.
void add_lock_operations(fuse_lowlevel_ops& operations) {
    operations.getlk = Serve<test_range_lock, Kind::state>::start;
    operations.setlk = Serve<set_range_lock, Kind::state>::start;
    operations.flock = Serve<set_flock, Kind::state>::start;
}

} // namespace nfsrdma::fuse
