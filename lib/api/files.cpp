// The C API's open files, and their data.
#include <fcntl.h>
#include <fmt/core.h>

#include <climits>

#include "lib/api/operation.hpp"
#include "rpc/io/detachable.hpp"

using namespace nfsrdma;
using namespace nfsrdma::api;

namespace {

constexpr int known_flags = O_ACCMODE | O_CREAT | O_EXCL | O_TRUNC | O_NOFOLLOW | O_SYNC | O_DSYNC | O_DIRECT;
constexpr int inert_flags = O_CLOEXEC | O_NOCTTY | O_NONBLOCK | O_NOATIME | O_LARGEFILE;

enum class Way : uint8_t { read, write };

struct VectorArray {
    const iovec* first;
    int count;
};

// Nothing, if the array makes no sense.
struct CopiedVectors : std::optional<std::vector<iovec>> {
    explicit CopiedVectors(VectorArray array) {
        if (array.count >= 0 && array.count <= IOV_MAX && (array.first != nullptr || array.count == 0))
            emplace(array.first, array.first + array.count);
    }
};

Result<void> check_flags(int flags) {
    if ((flags & O_ACCMODE) == O_ACCMODE)
        return Error(Layer::usage, EINVAL, "use one of O_RDONLY, O_WRONLY and O_RDWR");
    if ((flags & O_APPEND) != 0)
        return Error(Layer::usage, EINVAL, "O_APPEND is not supported, since a file has no position");
    if (const int unknown = flags & ~(known_flags | inert_flags); unknown != 0)
        return Error(Layer::usage, EINVAL, fmt::format("the open flag {:#o} is not supported", unknown));
    return {};
}

Job open_path(nfsrdma_client& client, Start start, std::string path, int flags, uint32_t mode,
              nfsrdma_file*& file) {
    file = nullptr;
    CO_TRY(check_flags(flags));
    CO_ASSIGN(vfs::Pathnames paths, start.in(client));
    auto opening = paths.open(path, flags, new_mode_from(mode));
    CO_ASSIGN(auto opened, co_await opening);
    file = new nfsrdma_file(client, std::move(opened));
    client.open_files.push_back(*file);
    co_return 0;
}

io::Task<void> close_when_idle(std::unique_ptr<nfsrdma_file> file, std::shared_ptr<bool> has_caller) {
    if (PublishedTarget* published = file->file->published_target())
        (void)co_await published->withdraw(file->client.environment.loop);
    while (file->operations > 0) co_await file->idle.wait();
    Result<void> closed = co_await file->file->close();
    if (closed && file->file->mode().write) closed = file->file->lost_since_open();
    if (*has_caller && file->file->mode().write) file->file->mark_errors_seen();
    if (!*has_caller && file->client.unreported_close) file->client.unreported_close = closed;
    co_return closed;
}

// A pointer, as this is not one of the operations that it waits for.
Action close_handle(nfsrdma_client& /*client*/, nfsrdma_file* file) {
    file->unlink();
    auto closing = close_file(std::unique_ptr<nfsrdma_file>(file));
    co_return co_await closing;
}

// A write that is to end before it is stable must keep a copy, which of a device's memory none can make. The
// application's own memory is written as ever, since code that knows nothing of its registration may use it.
bool writes_through(const io::Slice& slice) {
    return slice.region != nullptr &&
           (!slice.region->provenance().is_applications || slice.dma_buf() != nullptr);
}

io::Task<void> write_from(vfs::OpenFile& file, uint64_t offset, io::Payload memory, bool is_through) {
    return is_through ? file.write_through(offset, memory) : file.write(offset, memory);
}

Job write_one(nfsrdma_file& file, const void* buffer, size_t count, uint64_t offset) {
    CO_TRY(check_buffer(buffer, count));
    CO_ASSIGN(const RegisteredMemory::Use use, file.client.home().memory.use(buffer, count));
    CO_TRY(co_await write_from(*file.file, offset, use.slice, writes_through(use.slice)));
    co_return count;
}

Job transfer(vfs::OpenFile& file, Way way, std::span<const io::Slice> slices, uint64_t offset) {
    const io::Payload memory = slices.size() == 1 ? io::Payload(slices.front()) : io::Payload(slices);
    if (way == Way::read) co_return co_await file.read(offset, memory);
    CO_TRY(co_await write_from(file, offset, memory, std::ranges::all_of(slices, writes_through)));
    co_return memory.size();
}

Job transfer_in_turn(vfs::OpenFile& file, Way way, std::span<const io::Slice> slices, uint64_t offset) {
    uint64_t done = 0;
    for (const io::Slice& slice : slices) {
        CO_ASSIGN(const uint64_t count, co_await transfer(file, way, std::span(&slice, 1), offset + done));
        done += count;
        if (count < slice.size) break;
    }
    co_return done;
}

Job transfer_many(nfsrdma_file& file, Way way, CopiedVectors vectors, uint64_t offset) {
    if (!vectors)
        co_return Error(Layer::usage, EINVAL, "the vectors are NULL, or their number is out of range");
    std::vector<RegisteredMemory::Use> uses;
    std::vector<io::Slice> slices;
    size_t total = 0;
    for (const iovec& vector : *vectors) {
        CO_TRY(check_buffer(vector.iov_base, vector.iov_len, total));
        total += vector.iov_len;
        if (vector.iov_len == 0) continue;
        CO_ASSIGN(uses.emplace_back(), file.client.home().memory.use(vector.iov_base, vector.iov_len));
        slices.push_back(uses.back().slice);
    }
    const auto move = std::ranges::any_of(slices, &io::Slice::dma_buf) ? transfer_in_turn : transfer;
    co_return co_await move(*file.file, way, slices, offset);
}

// It has made its copy before it first waits.
Job write_copy(nfsrdma_file& file, const void* buffer, size_t count, uint64_t offset) {
    CO_TRY(check_buffer(buffer, count));
    if (const auto use = file.client.home().memory.use(buffer, count);
        !use || use->slice.dma_buf() != nullptr)
        co_return Error(Layer::usage, EFAULT, "a dma-buf cannot be copied; use nfsrdma_pwrite()");
    CO_ASSIGN(io::Buffer copy, file.client.environment.buffers.acquire(count));
    const io::Slice data = copy.first(count);
    io::copy_bytes({static_cast<const std::byte*>(buffer), count}, data.data);
    auto writing = file.file->write(offset, data, std::move(copy));
    CO_TRY(co_await writing);
    co_return count;
}

Action sync_file(nfsrdma_file& file) {
    CO_TRY(co_await file.file->sync());
    co_return file.file->lost_since_open();
}

} // namespace

io::Task<void> api::close_file(std::unique_ptr<nfsrdma_file> file) {
    const auto has_caller = std::make_shared<bool>(true);
    io::TaskGroup& background = file->client.superblock().background;
    auto closing = io::detachable(background, close_when_idle(std::move(file), has_caller), true);
    const Result<void> closed = co_await closing;
    *has_caller = false;
    co_return closed;
}

NewMode api::new_mode_from(uint32_t mode) {
    const uint32_t withheld = mode >> 16 & ~mode & 0777;
    return withheld != 0 ? NewMode(mode | withheld, withheld) : NewMode(mode);
}

Result<void> api::check_buffer(const void* buffer, size_t count, size_t so_far) {
    if (buffer == nullptr && count > 0) return Error(Layer::usage, EINVAL, "the buffer is NULL");
    if (count > SSIZE_MAX - so_far) return Error(Layer::usage, EINVAL, "the count is too large");
    return {};
}

DEFINE_TWINS(int, nfsrdma_open,
             (nfsrdma_client* client, const char* path, int flags, uint32_t mode, nfsrdma_file** file),
             open_path, client, nullptr, path, flags, mode, file)
DEFINE_TWINS(int, nfsrdma_openat,
             (nfsrdma_dir * dir, const char* path, int flags, uint32_t mode, nfsrdma_file** file), open_path,
             client_of(dir), dir, path, flags, mode, file)
DEFINE_TWINS(int, nfsrdma_close, (nfsrdma_file* file), close_handle, client_of(file), file)
DEFINE_TWINS(ssize_t, nfsrdma_preadv, (nfsrdma_file* file, const iovec* vectors, int count, uint64_t offset),
             transfer_many, file, Way::read, VectorArray{vectors, count}, offset)
DEFINE_TWINS(ssize_t, nfsrdma_pwrite, (nfsrdma_file* file, const void* buffer, size_t count, uint64_t offset),
             write_one, file, buffer, count, offset)
DEFINE_TWINS(ssize_t, nfsrdma_pwritev, (nfsrdma_file* file, const iovec* vectors, int count, uint64_t offset),
             transfer_many, file, Way::write, VectorArray{vectors, count}, offset)

ssize_t nfsrdma_pwrite_copy(nfsrdma_file* file, const void* buffer, size_t count, uint64_t offset) {
    return block<ssize_t>(write_copy, file, buffer, count, offset);
}

// Operations start in order, so this one has once a later one has ended.
int nfsrdma_pwrite_copy_async(nfsrdma_file* file, const void* buffer, size_t count, uint64_t offset,
                              nfsrdma_callback callback, void* user_data) {
    nfsrdma_client* client = client_of(file);
    const int status = submit({callback, user_data}, write_copy, file, buffer, count, offset);
    if (status == 0) (void)client->shared_loop->run([] { return Result<void>(); });
    return status;
}

DEFINE_TWINS(int, nfsrdma_fsync, (nfsrdma_file* file), sync_file, file)
