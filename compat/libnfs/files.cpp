// Opening and closing, and the operations that take a turn on a file's data or position.
#include <fcntl.h>

#include "compat/libnfs/call.hpp"
#include "compat/libnfs/whence.hpp"

using namespace nfsrdma::libnfs;

namespace {

// libnfs ignores the flags that it does not know.
constexpr int passed_flags =
    O_ACCMODE | O_CREAT | O_EXCL | O_TRUNC | O_NOFOLLOW | O_SYNC | O_DSYNC | O_DIRECT;

Job open_with(Call& call, std::string path, int flags, uint32_t mode) {
    const auto file = std::make_shared<nfsfh>(call.context, (flags & O_APPEND) != 0);
    if ((flags & O_ACCMODE) == O_RDONLY) flags &= ~O_TRUNC;
    co_await call.must(TWINS(open), call.client(), path.c_str(), flags & passed_flags, mode, &file->handle);
    call.context.open_files.add(file);
    co_return Outcome(0, file.get());
}

Job open_by_umask(Call& call, std::string path, int flags) {
    return open_with(call, std::move(path), flags, NFSRDMA_UMASKED(0666U, call.context.settings.umask));
}

Job close_file(Call& call, std::shared_ptr<nfsfh> file) {
    Turn turn(call, *file);
    co_await turn.wait();
    file->cancel_lock_waits();
    call.context.open_files.remove(file);
    nfsrdma_file* handle = std::exchange(file->handle, nullptr);
    co_await call.must(TWINS(close), handle);
    co_return 0;
}

Job truncate_file(Call& call, std::shared_ptr<nfsfh> file, uint64_t size) {
    Turn turn(call, *file, Turn::Effect::changes_data);
    co_await turn.wait();
    co_await call.must(TWINS(ftruncate), file->handle, size);
    co_return 0;
}

Job seek(Call& call, std::shared_ptr<nfsfh> file, int64_t offset, int whence) {
    if (!is_whence(whence)) co_return call.refuse(EINVAL, "whence must be SEEK_SET, SEEK_CUR or SEEK_END");
    Turn turn(call, *file);
    co_await turn.wait();
    nfsrdma_attributes attributes{};
    if (whence == SEEK_END) co_await call.must(TWINS(fstat), file->handle, &attributes);
    uint64_t position = whence == SEEK_CUR ? file->position : attributes.size;
    if (!displace(position, offset)) co_return call.refuse(EINVAL, "the position is out of range");
    file->position = position;
    co_return Outcome(0, &position);
}

} // namespace

Job nfsrdma::libnfs::open_file(Call& call, std::string path, int flags, int mode) {
    return open_with(call, std::move(path), flags, static_cast<uint32_t>(mode & 07777));
}

// libnfs lets a program write to what it has created, whatever the flags say.
Job nfsrdma::libnfs::create_file(Call& call, std::string path, int flags, int mode) {
    return open_file(call, std::move(path), (flags & ~O_ACCMODE) | O_RDWR | O_CREAT, mode);
}

Job nfsrdma::libnfs::read_in_turn(Call& call, std::shared_ptr<nfsfh> file, void* bytes, uint64_t count,
                                  Offset offset) {
    Turn turn(call, *file);
    co_await turn.wait();
    BufferPool::Buffer buffer;
    if (bytes == nullptr && !call.blocks()) {
        buffer = call.context.transfers.buffers.take(BufferPool::Use::read, clamp_count(count));
        bytes = buffer.get();
    }
    const int read = co_await call.must(TWINS(pread), file->handle, bytes, clamp_count(count),
                                        offset.value_or(file->position));
    if (!offset) file->position += static_cast<uint64_t>(read);
    co_return Outcome(read, bytes);
}

Job nfsrdma::libnfs::write_in_turn(Call& call, std::shared_ptr<nfsfh> file, const void* bytes, uint64_t count,
                                   Offset offset) {
    BufferPool::Buffer buffer;
    if (dialect.copies_at_submission && bytes != nullptr && !call.blocks()) {
        buffer = call.context.transfers.buffers.copy_of(bytes, clamp_count(count));
        bytes = buffer.get();
    }
    Turn turn(call, *file, offset ? Turn::Effect::none : Turn::Effect::changes_data);
    co_await turn.wait();
    if (file->appends && !offset) {
        nfsrdma_attributes attributes{};
        co_await call.must(TWINS(fstat), file->handle, &attributes);
        file->position = attributes.size;
    }
    const int written = co_await call.must(TWINS(pwrite), file->handle, bytes, clamp_count(count),
                                           offset.value_or(file->position));
    if (!offset) file->position += static_cast<uint64_t>(written);
    co_return written;
}

// clang-format off
DEFINE_TWINS_GIVING(nfsfh*, nfs_open, (const char* path, int flags), start_at, open_by_umask, path, flags)
DEFINE_TWINS_GIVING(nfsfh*, nfs_open2, (const char* path, int flags, int mode),
                    start_at, open_file, path, flags, mode)
// libnfs 4 does not truncate, though QEMU takes what it has created to be all zeros.
DEFINE_TWINS_GIVING(nfsfh*, nfs_creat, (const char* path, int mode), start_at, create_file, path, O_TRUNC, mode)
DEFINE_TWINS(nfs_close, (nfsfh* file), start_on, close_file, file)
DEFINE_TWINS(nfs_fsync, (nfsfh* file), start_on, on_file<TWINS(fsync)>, file)
DEFINE_TWINS(nfs_ftruncate, (nfsfh* file, uint64_t size), start_on, truncate_file, file, size)
DEFINE_ASYNCHRONOUS(nfs_lseek, (nfsfh* file, int64_t offset, int whence), start_on, seek, file, offset, whence)

int nfs_lseek(nfs_context* nfs, nfsfh* file, int64_t offset, int whence, uint64_t* position) {
    return start_on(position != nullptr ? blocking(nfs, position) : blocking(nfs), seek, file, offset, whence);
}
// clang-format on
