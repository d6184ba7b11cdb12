// The C API's open files, and their data.
#include "lib/api/files.hpp"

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

constexpr int max_stale_retries = 16;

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

// Like open(2), it creates the file that a dangling link names.
io::Task<std::unique_ptr<File>> open_or_create(nfsrdma_client& client, std::string path, int flags,
                                               uint32_t mode) {
    const Caller caller = client.caller();
    for (int links = 0; links <= max_symlinks; ++links) {
        if (path.ends_with('/')) co_return Error(Layer::usage, EISDIR);
        CO_ASSIGN(const Parent parent, co_await resolve_parent(client.root(), caller, path, EISDIR));
        auto file = co_await client.files().create(client.mount->credential(), parent.directory, parent.name,
                                                   flags, mode);
        if (file || file.error().code() != ELOOP || (flags & O_NOFOLLOW) != 0) co_return file;
        CO_ASSIGN(path, co_await destination_of_link(client.root(), caller, path));
    }
    co_return Error(Layer::usage, ELOOP);
}

io::Task<std::unique_ptr<File>> find_and_open(nfsrdma_client& client, const std::string& path, int flags) {
    const Follow follow = (flags & O_NOFOLLOW) != 0 ? Follow::not_last_link : Follow::last_link;
    CO_ASSIGN(const Entry entry, co_await find(client, path, follow));
    CO_TRY(check_openable(entry.attributes.type));
    co_return co_await client.files().open(client.mount->credential(), entry.handle, flags);
}

Result<void> check_flags(int flags) {
    if ((flags & O_ACCMODE) == O_ACCMODE)
        return Error(Layer::usage, EINVAL, "use one of O_RDONLY, O_WRONLY and O_RDWR");
    if ((flags & O_APPEND) != 0)
        return Error(Layer::usage, EINVAL, "O_APPEND is not supported, since a file has no position");
    if (const int unknown = flags & ~(known_flags | inert_flags); unknown != 0)
        return Error(Layer::usage, EINVAL, fmt::format("the open flag {:#o} is not supported", unknown));
    return {};
}

Job open_path(nfsrdma_client& client, std::string path, int flags, uint32_t mode, nfsrdma_file*& file) {
    file = nullptr;
    CO_TRY(check_flags(flags));
    auto opening = (flags & O_CREAT) != 0 ? open_or_create(client, path, flags, mode)
                                          : open_existing(client, path, flags);
    CO_ASSIGN(auto opened, co_await opening);
    file = new nfsrdma_file(client, std::move(opened));
    client.open_files.push_back(*file);
    co_return 0;
}

io::Task<void> close_when_idle(std::unique_ptr<nfsrdma_file> file, std::shared_ptr<bool> has_caller) {
    if (file->pass) (void)co_await file->pass->withdraw(file->client.environment.loop);
    while (file->operations > 0) co_await file->idle.wait();
    Result<void> closed = co_await file->file->close();
    if (closed && file->file->state().mode.write) closed = file->check_nothing_lost();
    if (*has_caller && file->file->state().mode.write) file->file->mark_failures_seen();
    if (!*has_caller && file->client.unreported_close) file->client.unreported_close = closed;
    co_return closed;
}

// A pointer, as this is not one of the operations that it waits for.
Job close_handle(nfsrdma_client& /*client*/, nfsrdma_file* file) {
    file->unlink();
    auto closing = close_file(std::unique_ptr<nfsrdma_file>(file));
    CO_TRY(co_await closing);
    co_return 0;
}

io::Task<void> write_from(File& file, uint64_t offset, io::Payload memory, bool is_registered) {
    return is_registered ? file.write_through(offset, memory) : file.write(offset, memory);
}

Job write_one(nfsrdma_file& file, const void* buffer, size_t count, uint64_t offset) {
    CO_TRY(check_buffer(buffer, count));
    const RegisteredMemory::Use use = file.client.memory.use(buffer, count);
    CO_TRY(co_await write_from(*file.file, offset, use.slice, use.block != nullptr));
    co_return count;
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
        slices.push_back(uses.emplace_back(file.client.memory.use(vector.iov_base, vector.iov_len)).slice);
    }
    const io::Payload memory(slices);
    if (way == Way::read) co_return co_await file.file->read(offset, memory);
    const bool is_registered =
        std::ranges::all_of(slices, [](const io::Slice& slice) { return slice.region != nullptr; });
    CO_TRY(co_await write_from(*file.file, offset, memory, is_registered));
    co_return total;
}

// It has made its copy before it first waits.
Job write_copy(nfsrdma_file& file, const void* buffer, size_t count, uint64_t offset) {
    CO_TRY(check_buffer(buffer, count));
    CO_ASSIGN(io::Buffer copy, file.client.environment.buffers.acquire(count));
    const io::Slice data = copy.first(count);
    io::copy_bytes({static_cast<const std::byte*>(buffer), count}, data.data);
    auto writing = file.file->write(offset, data, std::move(copy));
    CO_TRY(co_await writing);
    co_return count;
}

Job sync_file(nfsrdma_file& file) {
    CO_TRY(co_await file.file->sync());
    CO_TRY(file.check_nothing_lost());
    co_return 0;
}

} // namespace

// The file may be replaced between its lookup and its open, and a server may then still open it for a moment.
// After that, this client at least keeps off its name.
io::Task<std::unique_ptr<File>> api::open_existing(nfsrdma_client& client, const std::string& path,
                                                   int flags) {
    auto file = co_await find_and_open(client, path, flags);
    if (file ? (*file)->attributes().links > 0 : file.error().code() != ESTALE) co_return file;
    if (file) {
        auto closing = close_file(std::make_unique<nfsrdma_file>(client, std::move(*file)));
        (void)co_await closing;
    }

    const Caller caller = client.caller();
    CO_ASSIGN(const Parent parent, co_await resolve_parent(client.root(), caller, path, EISDIR));
    CO_ASSIGN(const auto guard, co_await client.files().name_locks().to_look(parent.directory, parent.name));
    for (int attempt = 1;; ++attempt) {
        file = co_await find_and_open(client, path, flags);
        if (file || file.error().code() != ESTALE || attempt == max_stale_retries) co_return file;
    }
}

io::Task<void> api::close_file(std::unique_ptr<nfsrdma_file> file) {
    const auto has_caller = std::make_shared<bool>(true);
    io::TaskGroup& background = file->client.files().background();
    auto closing = io::detachable(background, close_when_idle(std::move(file), has_caller), true);
    const Result<void> closed = co_await closing;
    *has_caller = false;
    co_return closed;
}

Job api::read_into(nfsrdma_file& file, void* buffer, size_t count, uint64_t offset) {
    CO_TRY(check_buffer(buffer, count));
    const RegisteredMemory::Use use = file.client.memory.use(buffer, count);
    if (file.pass) file.pass->renew(file.client.backend());
    co_return co_await file.file->read(offset, use.slice);
}

Result<void> api::check_buffer(const void* buffer, size_t count, size_t so_far) {
    if (buffer == nullptr && count > 0) return Error(Layer::usage, EINVAL, "the buffer is NULL");
    if (count > SSIZE_MAX - so_far) return Error(Layer::usage, EINVAL, "the count is too large");
    return {};
}

int nfsrdma_open(nfsrdma_client* client, const char* path, int flags, uint32_t mode, nfsrdma_file** file) {
    return block(open_path, client, path, flags, mode, file);
}

int nfsrdma_open_async(nfsrdma_client* client, const char* path, int flags, uint32_t mode,
                       nfsrdma_file** file, nfsrdma_callback callback, void* user_data) {
    return submit({callback, user_data}, open_path, client, path, flags, mode, file);
}

int nfsrdma_close(nfsrdma_file* file) {
    return block(close_handle, client_of(file), file);
}

int nfsrdma_close_async(nfsrdma_file* file, nfsrdma_callback callback, void* user_data) {
    return submit({callback, user_data}, close_handle, client_of(file), file);
}

ssize_t nfsrdma_pread(nfsrdma_file* file, void* buffer, size_t count, uint64_t offset) {
    if (file != nullptr && file->pass && check_usable(&file->client)) {
        if (const std::optional<ssize_t> read = read_directly(*file, buffer, count, offset)) return *read;
    }
    return block<ssize_t>(read_into, file, buffer, count, offset);
}

int nfsrdma_pread_async(nfsrdma_file* file, void* buffer, size_t count, uint64_t offset,
                        nfsrdma_callback callback, void* user_data) {
    return submit({callback, user_data}, read_into, file, buffer, count, offset);
}

ssize_t nfsrdma_preadv(nfsrdma_file* file, const iovec* vectors, int count, uint64_t offset) {
    return block<ssize_t>(transfer_many, file, Way::read, VectorArray{vectors, count}, offset);
}

int nfsrdma_preadv_async(nfsrdma_file* file, const iovec* vectors, int count, uint64_t offset,
                         nfsrdma_callback callback, void* user_data) {
    return submit({callback, user_data}, transfer_many, file, Way::read, VectorArray{vectors, count}, offset);
}

ssize_t nfsrdma_pwrite(nfsrdma_file* file, const void* buffer, size_t count, uint64_t offset) {
    return block<ssize_t>(write_one, file, buffer, count, offset);
}

int nfsrdma_pwrite_async(nfsrdma_file* file, const void* buffer, size_t count, uint64_t offset,
                         nfsrdma_callback callback, void* user_data) {
    return submit({callback, user_data}, write_one, file, buffer, count, offset);
}

ssize_t nfsrdma_pwritev(nfsrdma_file* file, const iovec* vectors, int count, uint64_t offset) {
    return block<ssize_t>(transfer_many, file, Way::write, VectorArray{vectors, count}, offset);
}

int nfsrdma_pwritev_async(nfsrdma_file* file, const iovec* vectors, int count, uint64_t offset,
                          nfsrdma_callback callback, void* user_data) {
    return submit({callback, user_data}, transfer_many, file, Way::write, VectorArray{vectors, count},
                  offset);
}

ssize_t nfsrdma_pwrite_copy(nfsrdma_file* file, const void* buffer, size_t count, uint64_t offset) {
    return block<ssize_t>(write_copy, file, buffer, count, offset);
}

// Operations start in order, so this one has once a later one has ended.
int nfsrdma_pwrite_copy_async(nfsrdma_file* file, const void* buffer, size_t count, uint64_t offset,
                              nfsrdma_callback callback, void* user_data) {
    nfsrdma_client* client = client_of(file);
    const int status = submit({callback, user_data}, write_copy, file, buffer, count, offset);
    if (status == 0) (void)client->engine->run([] { return Result<void>(); });
    return status;
}

int nfsrdma_fsync(nfsrdma_file* file) {
    return block(sync_file, file);
}

int nfsrdma_fsync_async(nfsrdma_file* file, nfsrdma_callback callback, void* user_data) {
    return submit({callback, user_data}, sync_file, file);
}
