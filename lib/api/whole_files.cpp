// The C API's reads of whole files by path, which open no file where they can help it.
#include <fcntl.h>

#include <climits>
#include <unordered_map>

#include "lib/api/operation.hpp"

using namespace nfsrdma;
using namespace nfsrdma::api;

namespace {

// More than servers grant credits for, so that it is the transport that sets the pace.
constexpr size_t files_in_flight = 128;
// With fewer, looking a directory up by itself costs more round trips than it saves.
constexpr size_t least_files_sharing_a_lookup = 4;

io::Task<size_t> read_to_end(vfs::OpenFile& file, io::Payload memory) {
    CO_ASSIGN(const size_t count, co_await file.read(0, memory));
    if (count < memory.size()) co_return count;
    std::byte next{};
    const io::Payload beyond(io::Slice{&next, 1, nullptr});
    CO_ASSIGN(const size_t more, co_await file.read(count, beyond));
    if (more > 0) co_return Error(Layer::usage, EFBIG, "the file is larger than the buffer");
    co_return count;
}

// `rest` leads from `directory` to the file that `path` names.
Job read_below(nfsrdma_client& client, const std::string& path, const vfs::Inode& directory,
               std::string_view rest, void* buffer, size_t size) {
    CO_TRY(check_buffer(buffer, size));
    const RegisteredMemory::Use use = client.home().memory.use(buffer, size);
    const io::Payload memory(use.slice);
    CO_ASSIGN(const std::optional<size_t> count,
              co_await client.pathnames->read_unopened(directory, rest, memory));
    if (count) co_return *count;
    auto opening = client.pathnames->open(path, O_RDONLY);
    CO_ASSIGN(auto file, co_await opening);
    const Result<size_t> read = co_await read_to_end(*file, memory);
    auto closing = vfs::discard(std::move(file));
    CO_TRY(co_await closing);
    co_return read;
}

Job read_one(nfsrdma_client& client, std::string path, void* buffer, size_t size) {
    co_return co_await read_below(client, path, client.superblock().root(), path, buffer, size);
}

// Up to and with the last slash.
std::string_view directory_of(const char* path) {
    const std::string_view whole = path != nullptr ? path : "";
    return whole.substr(0, whole.rfind('/') + 1);
}

// One call's files, which several readers take in turn.
class Reading {
public:
    Reading(nfsrdma_client& client, std::span<nfsrdma_whole_file> files)
        : client_(client), files_(files), looked_up_(client.environment.loop) {
        for (nfsrdma_whole_file& file : files) {
            file.result = -ENOMEM; // what remains if no reader can start
            ++directories_[directory_of(file.path)].files;
        }
    }

    io::Task<void> read_while_any_is_left() {
        while (next_ < files_.size()) {
            const size_t index = next_++;
            const Result<uint64_t> size = co_await read(files_[index]);
            files_[index].result = size ? static_cast<int64_t>(*size) : -size.error().code();
            if (size || index > first_failed_) continue;
            first_failed_ = index;
            first_failure_ = size.error();
        }
        co_return {};
    }

    Result<uint64_t> outcome() const {
        const auto failed = std::ranges::count_if(files_, [](const auto& file) { return file.result < 0; });
        if (failed == 0) return 0;
        const char* path = first_failed_ < files_.size() ? files_[first_failed_].path : nullptr;
        return partial_failure(path != nullptr ? first_failure_.prefixed(path) : first_failure_,
                               static_cast<int>(failed));
    }

private:
    struct SharedDirectory {
        size_t files = 0;
        bool is_asked_for = false;
        std::optional<Result<vfs::InodeRef>> inode;
    };

    Job read(const nfsrdma_whole_file& file) {
        const io::Cancellation* cancellation = co_await io::CurrentCancellation();
        if (cancellation->is_requested()) co_return cancellation->reason();
        if (file.path == nullptr) co_return Error(Layer::usage, EINVAL, "a path is NULL");
        if (std::ranges::count(file.reserved, 0U) != std::ssize(file.reserved))
            co_return Error(Layer::usage, EINVAL, "the reserved members must be zero");
        const std::string_view folder = directory_of(file.path);
        SharedDirectory& shared = directories_.at(folder);
        if (folder.empty() || file.path[folder.size()] == '\0' || shared.files < least_files_sharing_a_lookup)
            co_return co_await read_one(client_, file.path, file.buffer, file.size);

        if (!std::exchange(shared.is_asked_for, true)) {
            shared.inode = co_await client_.pathnames->find(folder);
            looked_up_.notify_all();
        }
        while (!shared.inode) co_await looked_up_.wait();
        if (!*shared.inode) co_return shared.inode->error();
        const vfs::InodeRef& directory = shared.inode->value();
        const std::string path = file.path;
        const std::string_view name = std::string_view(path).substr(folder.size());
        co_return co_await read_below(client_, path, *directory, name, file.buffer, file.size);
    }

    nfsrdma_client& client_;
    std::span<nfsrdma_whole_file> files_;
    size_t next_ = 0;
    std::unordered_map<std::string_view, SharedDirectory> directories_;
    io::Condition looked_up_;
    size_t first_failed_ = SIZE_MAX;
    Error first_failure_{Layer::system, ENOMEM};
};

Job read_many(nfsrdma_client& client, nfsrdma_whole_file* files, size_t count) {
    if (files == nullptr && count > 0) co_return null_argument();
    if (count > INT_MAX) co_return Error(Layer::usage, EINVAL, "the count is too large");
    io::Cancellation* cancellation = co_await io::CurrentCancellation();
    Reading reading(client, std::span(files, count));
    io::TaskGroup readers(client.environment.loop);
    for (size_t reader = 0; reader < std::min(count, files_in_flight); ++reader)
        readers.spawn(reading.read_while_any_is_left().under(cancellation));
    (void)co_await readers.join();
    Result<uint64_t> outcome = reading.outcome();
    if (!outcome && cancellation->is_requested()) co_return cancellation->reason();
    co_return outcome;
}

} // namespace

DEFINE_TWINS(ssize_t, nfsrdma_read_file,
             (nfsrdma_client* client, const char* path, void* buffer, size_t size), read_one, client, path,
             buffer, size)
DEFINE_TWINS(ssize_t, nfsrdma_read_files, (nfsrdma_client* client, nfsrdma_whole_file* files, size_t count),
             read_many, client, files, count)
