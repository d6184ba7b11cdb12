// The system calls on descriptors.
#include <fcntl.h>

#include "tests/simulation/cluster/kernel/kernel.hpp"

namespace nfsrdma::simulation::cluster::kernel {

Caller::Caller(Kernel& kernel, Thread& running)
    : thread(running),
      kernel_(kernel),
      superblock_(kernel.superblock),
      device_(kernel.superblock.device),
      names_(kernel.names),
      lock_owner_(++kernel.superblock.last_lock_owner) {
    kernel.callers[thread.id] = this;
}

Caller::~Caller() {
    kernel_.callers.erase(thread.id);
}

// As fuse_flush(), for each copy of a descriptor. If a mapped page could not be written, no FLUSH is sent.
io::Task<void> Caller::flush(FileRef file) {
    Inode& inode = *file->inode;
    if (inode.type != S_IFREG || (file->given_flags & FOPEN_NOFLUSH) != 0) co_return {};
    CO_TRY(co_await inode.write_dirty_pages());
    {
        const auto held = co_await inode.lock();
        CO_TRY(co_await inode.await_page_writes());
    }
    CO_TRY(inode.take_error());
    const fuse_flush_in request{.fh = file->handle, .lock_owner = lock_owner_};
    CO_TRY(co_await device_.call(thread, FUSE_FLUSH, inode.node, pack(request)));
    co_return {};
}

io::Task<void> Caller::close(int fd) {
    Descriptor closed = std::move(descriptors.extract(fd).mapped());
    const Result<void> flushed = co_await flush(closed.file);
    closed = {};
    names_.drop_expired();
    co_return flushed;
}

io::Task<Blob> Caller::read(int fd, uint64_t offset, size_t size) {
    return file_of(fd)->inode->read(thread, file_of(fd), offset, size);
}

io::Task<void> Caller::write(int fd, std::optional<uint64_t> offset, Blob data) {
    return file_of(fd)->inode->write(thread, file_of(fd), offset, std::move(data));
}

// As fuse_fsync(), which holds the inode's lock until the reply.
io::Task<void> Caller::fsync(int fd) {
    File& file = *file_of(fd);
    Inode& inode = *file.inode;
    const auto held = co_await inode.lock();
    CO_TRY(co_await inode.write_dirty_pages());
    CO_TRY(co_await inode.await_page_writes());
    CO_TRY(inode.take_error(file));
    const fuse_fsync_in request{.fh = file.handle};
    CO_TRY(co_await device_.call(thread, FUSE_FSYNC, inode.node, pack(request)));
    co_return {};
}

io::Task<void> Caller::ftruncate(int fd, uint64_t size) {
    return file_of(fd)->inode->set_size(thread, file_of(fd).get(), size);
}

// As fuse_setlk(). The kernel keeps no record of the lock, and drops no page for it.
io::Task<void> Caller::lock(int fd, LockType type, bool is_flock) {
    File& file = *file_of(fd);
    file.has_flocked = file.has_flocked || is_flock;
    const bool unlocks = type == LockType::none;
    const fuse_lk_in request{file.handle,
                             is_flock ? file.flock_owner : lock_owner_,
                             {0, INT64_MAX, static_cast<uint32_t>(fcntl_type_of(type)),
                              unlocks ? 0 : static_cast<uint32_t>(thread.id)},
                             is_flock ? FUSE_LK_FLOCK : 0U};
    CO_TRY(
        co_await device_.call(thread, unlocks ? FUSE_SETLK : FUSE_SETLKW, file.inode->node, pack(request)));
    co_return {};
}

// Its GETATTR names no open file.
io::Task<uint64_t> Caller::fstat(int fd) {
    return file_of(fd)->inode->update_attributes(thread, nullptr, STATX_BASIC_STATS);
}

io::Task<Blob> Caller::load(int fd, uint64_t offset, size_t size) {
    return file_of(fd)->inode->load(thread, file_of(fd), offset, size);
}

io::Task<void> Caller::store(int fd, uint64_t offset, Blob data) {
    return file_of(fd)->inode->store(thread, file_of(fd), offset, std::move(data));
}

std::unique_ptr<SystemCalls> Caller::fork(Thread& child) {
    auto copy = std::make_unique<Caller>(kernel_, child);
    copy->descriptors = descriptors;
    return copy;
}

io::Task<void> Caller::exit() {
    while (!descriptors.empty()) (void)co_await close(descriptors.begin()->first);
    co_return {};
}

} // namespace nfsrdma::simulation::cluster::kernel
