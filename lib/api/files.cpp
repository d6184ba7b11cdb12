// The C API's open files.
#include <fcntl.h>

#include <climits>

#include "lib/api/handles.hpp"
#include "lib/core/path.hpp"
#include "rpc/io/detachable.hpp"

using namespace nfsrdma;
using namespace nfsrdma::api;

namespace {

constexpr int known_flags = O_ACCMODE | O_CREAT | O_EXCL | O_TRUNC | O_NOFOLLOW | O_SYNC | O_DSYNC | O_DIRECT;
constexpr int inert_flags = O_CLOEXEC | O_NOCTTY | O_NONBLOCK | O_NOATIME | O_LARGEFILE;

enum class Way : uint8_t { read, write };

io::Task<std::unique_ptr<File>> open_existing(nfsrdma_client& client, const std::string& path, int flags) {
    const Follow follow = (flags & O_NOFOLLOW) != 0 ? Follow::not_last_link : Follow::last_link;
    const Caller caller = client.caller();
    CO_ASSIGN(const Entry entry,
              co_await resolve(client.backend(), caller, client.backend().root(), path, follow));
    CO_TRY(check_openable(entry.attributes.type));
    co_return co_await client.files().open(client.mount->credential(), entry.handle, flags);
}

// Like open(2), it creates the file that a dangling link names.
io::Task<std::unique_ptr<File>> open_or_create(nfsrdma_client& client, std::string path, int flags,
                                               uint32_t mode) {
    const Caller caller = client.caller();
    for (int links = 0; links <= max_symlinks; ++links) {
        if (path.ends_with('/')) co_return Error(Layer::usage, EISDIR);
        CO_ASSIGN(const Parent parent, co_await resolve_parent(client.backend(), caller, path, EISDIR));
        auto file = co_await client.files().create(client.mount->credential(), parent.directory, parent.name,
                                                   flags, mode);
        if (file || file.error().code() != ELOOP || (flags & O_NOFOLLOW) != 0) co_return file;
        CO_ASSIGN(const Entry link, co_await client.backend().lookup(caller, parent.directory, parent.name));
        CO_ASSIGN(const std::string target, co_await client.backend().read_link(caller, link.handle));
        path = target.starts_with('/') ? target : parent.directory_path + target;
    }
    co_return Error(Layer::usage, ELOOP);
}

io::Task<size_t> transfer(File& file, Way way, io::Payload memory, bool is_registered, uint64_t offset) {
    if (way == Way::read) co_return co_await file.read(offset, memory);
    auto writing = is_registered ? file.write_through(offset, memory) : file.write(offset, memory);
    CO_TRY(co_await writing);
    co_return memory.size();
}

Result<void> check_buffer(const void* buffer, size_t count, size_t so_far) {
    if (buffer == nullptr && count > 0) return Error(Layer::usage, EINVAL, "the buffer is NULL");
    if (count > SSIZE_MAX - so_far) return Error(Layer::usage, EINVAL, "the count is too large");
    return {};
}

io::Task<size_t> transfer_one(nfsrdma_file& file, Way way, const void* buffer, size_t count,
                              uint64_t offset) {
    CO_TRY(check_buffer(buffer, count, 0));
    const RegisteredMemory::Use use = file.client.memory.use(buffer, count);
    const io::Payload memory(use.slice);
    co_return co_await transfer(*file.file, way, memory, use.block != nullptr, offset);
}

io::Task<size_t> transfer_many(nfsrdma_file& file, Way way, const iovec* vectors, int count,
                               uint64_t offset) {
    if (count < 0 || count > IOV_MAX)
        co_return Error(Layer::usage, EINVAL, "the number of vectors is out of range");
    std::vector<RegisteredMemory::Use> uses;
    std::vector<io::Slice> slices;
    size_t total = 0;
    for (const iovec& vector : std::span(vectors, static_cast<size_t>(count))) {
        CO_TRY(check_buffer(vector.iov_base, vector.iov_len, total));
        total += vector.iov_len;
        if (vector.iov_len == 0) continue;
        slices.push_back(uses.emplace_back(file.client.memory.use(vector.iov_base, vector.iov_len)).slice);
    }
    const bool is_registered =
        std::ranges::all_of(slices, [](const io::Slice& slice) { return slice.region != nullptr; });
    const io::Payload memory(slices);
    co_return co_await transfer(*file.file, way, memory, is_registered, offset);
}

io::Task<void> close_owned(nfsrdma_client& client, std::unique_ptr<File> file,
                           std::shared_ptr<bool> has_caller) {
    const Result<void> closed = co_await file->close();
    if (!*has_caller && client.unreported_close) client.unreported_close = closed;
    co_return closed;
}

// The file is closed, and its data written, even if the caller gives up.
io::Task<void> close_file(nfsrdma_client& client, std::unique_ptr<File> file) {
    const auto has_caller = std::make_shared<bool>(true);
    auto closing =
        io::detachable(client.files().background(), close_owned(client, std::move(file), has_caller), true);
    const Result<void> closed = co_await closing;
    *has_caller = false;
    co_return closed;
}

// Nothing means that the file must be opened after all. That also gives any error its usual form.
io::Task<std::optional<size_t>> read_in_one_call(nfsrdma_client& client, const char* path,
                                                 io::Payload memory) {
    const std::optional<size_t> undecided;
    const std::optional<std::vector<std::string>> names = plain_names_in(path);
    if (!names) co_return undecided;
    Backend& backend = client.backend();
    const io::Payload start = memory.sub(0, std::min(memory.size(), backend.limits().max_read));
    const Caller caller = client.caller();
    const Moment asked = client.files().now();
    const Result<ReadByName> read =
        co_await backend.read_by_name(caller, backend.root().handle, *names, start);
    if (!read)
        co_return read.error().code() == ENOENT || read.error().layer() == Layer::rpc
            ? Result<std::optional<size_t>>(read.error())
            : undecided;
    const bool is_whole = read->reply.at_end || read->reply.count == memory.size();
    co_return is_whole&& client.files().was_settled(read->handle, asked) ? std::optional(read->reply.count)
                                                                         : undecided;
}

io::Task<size_t> read_whole(nfsrdma_client& client, const char* path, void* buffer, size_t size) {
    CO_TRY(check_buffer(buffer, size, 0));
    const RegisteredMemory::Use use = client.memory.use(buffer, size);
    const io::Payload memory(use.slice);
    CO_ASSIGN(const std::optional<size_t> count, co_await read_in_one_call(client, path, memory));
    if (count) co_return *count;
    const std::string name = path;
    CO_ASSIGN(auto file, co_await open_existing(client, name, O_RDONLY));
    const Result<size_t> read = co_await file->read(0, memory);
    auto closing = close_file(client, std::move(file));
    CO_TRY(co_await closing);
    co_return read;
}

io::Task<size_t> sync_file(File& file) {
    CO_TRY(co_await file.sync());
    co_return size_t{0};
}

template <class MakeTask>
class FileOperation final : public Engine::Operation {
public:
    FileOperation(nfsrdma_client& client, MakeTask make_task, nfsrdma_callback callback, void* user_data)
        : client_(client),
          deadline_(deadline_for(client)),
          make_task_(make_task),
          callback_(callback),
          user_data_(user_data) {}

    void start() override {
        io::start(as_activity(client_, deadline_, user_data_, make_task_()), [this](Result<size_t> result) {
            result_ = std::move(result);
            client_.engine->complete(*this);
        });
    }

    void deliver() override {
        callback_(result_ ? static_cast<ssize_t>(*result_) : fail(result_.error()), user_data_);
    }

private:
    nfsrdma_client& client_;
    io::TimePoint deadline_;
    MakeTask make_task_;
    nfsrdma_callback callback_;
    void* user_data_;
    Result<size_t> result_;
};

template <class MakeTask>
int submit(nfsrdma_file* file, nfsrdma_callback callback, void* user_data, MakeTask make_task) {
    return static_cast<int>(guard({reinterpret_cast<const void*>(callback)}, nullptr, [&]() -> Result<void> {
        TRY(check_usable(client_of(file)));
        file->client.engine->submit(
            std::make_unique<FileOperation<MakeTask>>(file->client, make_task, callback, user_data));
        return {};
    }));
}

} // namespace

int nfsrdma_open(nfsrdma_client* client, const char* path, int flags, uint32_t mode, nfsrdma_file** file) {
    return block_for_status(client, {path, file}, path, [&]() -> io::Task<void> {
        *file = nullptr;
        if ((flags & ~(known_flags | inert_flags)) != 0 || (flags & O_ACCMODE) == O_ACCMODE) {
            co_return Error(Layer::usage, EINVAL, "an open flag is not supported");
        }
        const std::string name = path;
        auto opening = (flags & O_CREAT) != 0 ? open_or_create(*client, name, flags, mode)
                                              : open_existing(*client, name, flags);
        CO_ASSIGN(auto opened, co_await opening);
        *file = new nfsrdma_file(*client, std::move(opened));
        (*file)->serial = ++client->files_opened;
        client->open_files.push_back(**file);
        co_return {};
    });
}

int nfsrdma_close(nfsrdma_file* file) {
    return block_for_status(file, {}, nullptr, [&] {
        // Operations in progress have taken their share of the File, and no longer need the handle.
        const std::unique_ptr<nfsrdma_file> owned(file);
        return close_file(owned->client, std::move(owned->file));
    });
}

ssize_t nfsrdma_pread(nfsrdma_file* file, void* buffer, size_t count, uint64_t offset) {
    return block(file, {}, nullptr, [&] { return transfer_one(*file, Way::read, buffer, count, offset); });
}

ssize_t nfsrdma_preadv(nfsrdma_file* file, const iovec* vectors, int count, uint64_t offset) {
    return block(file, {vectors}, nullptr,
                 [&] { return transfer_many(*file, Way::read, vectors, count, offset); });
}

ssize_t nfsrdma_pwrite(nfsrdma_file* file, const void* buffer, size_t count, uint64_t offset) {
    return block(file, {}, nullptr, [&] { return transfer_one(*file, Way::write, buffer, count, offset); });
}

ssize_t nfsrdma_pwritev(nfsrdma_file* file, const iovec* vectors, int count, uint64_t offset) {
    return block(file, {vectors}, nullptr,
                 [&] { return transfer_many(*file, Way::write, vectors, count, offset); });
}

ssize_t nfsrdma_read_file(nfsrdma_client* client, const char* path, void* buffer, size_t size) {
    return block(client, {path}, path, [&] { return read_whole(*client, path, buffer, size); });
}

int nfsrdma_fsync(nfsrdma_file* file) {
    return block_for_status(file, {}, nullptr, [&] { return file->file->sync(); });
}

int nfsrdma_fstat(nfsrdma_file* file, nfsrdma_attributes* attributes) {
    return block_for_status(file, {attributes}, nullptr, [&]() -> io::Task<void> {
        const Caller caller = file->client.caller();
        CO_ASSIGN(const Attributes fresh,
                  co_await file->client.files().get_attributes(caller, file->file->handle()));
        *attributes = to_public(fresh);
        co_return {};
    });
}

int nfsrdma_ftruncate(nfsrdma_file* file, uint64_t size) {
    return block_for_status(file, {}, nullptr, [&]() -> io::Task<void> {
        OpenFile& state = file->file->state();
        if (!state.mode.write) co_return Error(Layer::usage, EBADF, "the file is not open for writing");
        AttributeChanges changes;
        changes.size = size;
        const Caller caller = state.caller();
        CO_TRY(co_await file->client.files().set_attributes(caller, state.handle, changes, &state));
        co_return {};
    });
}

int nfsrdma_pread_async(nfsrdma_file* file, void* buffer, size_t count, uint64_t offset,
                        nfsrdma_callback callback, void* user_data) {
    return submit(file, callback, user_data,
                  [=] { return transfer_one(*file, Way::read, buffer, count, offset); });
}

int nfsrdma_pwrite_async(nfsrdma_file* file, const void* buffer, size_t count, uint64_t offset,
                         nfsrdma_callback callback, void* user_data) {
    return submit(file, callback, user_data,
                  [=] { return transfer_one(*file, Way::write, buffer, count, offset); });
}

int nfsrdma_fsync_async(nfsrdma_file* file, nfsrdma_callback callback, void* user_data) {
    return submit(file, callback, user_data, [=] { return sync_file(*file->file); });
}
