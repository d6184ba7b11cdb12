// The C API's reads of whole files and of ranges by path, which open no file where they can help it.
#include <fcntl.h>

#include <climits>

#include "lib/api/operation.hpp"
#include "lib/api/shared_folders.hpp"

using namespace nfsrdma;
using namespace nfsrdma::api;

namespace {

// More than servers grant credits for, so that it is the transport that sets the pace.
constexpr size_t files_in_flight = 128;

struct Wanted {
    void* buffer;
    size_t size;
    std::optional<uint64_t> offset; // none for a whole file
};

Wanted wanted_by(const nfsrdma_whole_file& file) {
    return {file.buffer, file.size, std::nullopt};
}

Wanted wanted_by(const nfsrdma_range& range) {
    return {range.buffer, range.size, range.offset};
}

io::Task<size_t> read_to_end(vfs::OpenFile& file, io::Payload memory) {
    CO_ASSIGN(const size_t count, co_await file.read(0, memory));
    if (count < memory.size()) co_return count;
    std::byte next{};
    const io::Payload beyond(io::Slice{&next, 1, nullptr});
    CO_ASSIGN(const size_t more, co_await file.read(count, beyond));
    if (more > 0) co_return Error(Layer::usage, EFBIG, "the file is larger than the buffer");
    co_return count;
}

Job read_path(nfsrdma_client& client, vfs::Pathnames& start, std::string_view path, Wanted wanted) {
    CO_TRY(check_buffer(wanted.buffer, wanted.size));
    if (beyond_any_file(wanted.offset.value_or(0), wanted.size))
        co_return Error(Layer::usage, EINVAL, "the offset is out of range");
    CO_ASSIGN(const RegisteredMemory::Use use, client.home().memory.use(wanted.buffer, wanted.size));
    const io::Payload memory(use.slice);
    // The reply to a long path may need a Reply chunk, from which the data would have to be copied.
    if (!memory.is_on_device()) {
        CO_ASSIGN(const std::optional<size_t> count,
                  co_await start.read_unopened(path, wanted.offset, memory));
        if (count) co_return *count;
    }
    auto opening = start.open(std::string(path), O_RDONLY);
    CO_ASSIGN(auto file, co_await opening);
    auto reading = wanted.offset ? file->read(*wanted.offset, memory) : read_to_end(*file, memory);
    const Result<size_t> read = co_await reading;
    auto closing = vfs::discard(std::move(file));
    CO_TRY(co_await closing);
    co_return read;
}

Job read_one(nfsrdma_client& client, std::string path, void* buffer, size_t size) {
    const Wanted wanted{buffer, size, std::nullopt};
    co_return co_await read_path(client, *client.pathnames, path, wanted);
}

// One call's files or ranges, which several readers take in turn.
template <class Item>
class Reading {
public:
    Reading(nfsrdma_client& client, vfs::Pathnames& start, std::span<Item> items)
        : client_(client), items_(items), folders_(start) {
        for (Item& item : items) {
            item.result = -ENOMEM; // what remains if no reader can start
            if (item.path != nullptr) folders_.count(item.path);
            const auto use = client.home().memory.use(item.buffer, item.size);
            if (use && use->block && (blocks_.empty() || blocks_.back() != use->block))
                blocks_.push_back(use->block);
        }
    }

    io::Task<void> read_while_any_is_left() {
        while (next_ < items_.size()) {
            const size_t index = next_++;
            const Result<uint64_t> size = co_await read(items_[index]);
            items_[index].result = size ? static_cast<int64_t>(*size) : -size.error().code();
            if (size || index > first_failed_) continue;
            first_failed_ = index;
            first_failure_ = size.error();
        }
        co_return {};
    }

    Result<uint64_t> outcome() const {
        const auto failed = std::ranges::count_if(items_, [](const Item& item) { return item.result < 0; });
        if (failed == 0) return 0;
        const char* path = first_failed_ < items_.size() ? items_[first_failed_].path : nullptr;
        return partial_failure(path != nullptr ? first_failure_.prefixed(path) : first_failure_,
                               static_cast<int>(failed));
    }

private:
    Job read(const Item& item) {
        const io::Cancellation* cancellation = co_await io::CurrentCancellation();
        if (cancellation->is_requested()) co_return cancellation->reason();
        if (item.path == nullptr) co_return Error(Layer::usage, EINVAL, "a path is NULL");
        if (std::ranges::count(item.reserved, 0U) != std::ssize(item.reserved))
            co_return Error(Layer::usage, EINVAL, "the reserved members must be zero");
        const std::string_view path = item.path;
        const Wanted wanted = wanted_by(item);
        CO_ASSIGN(const SharedFolders::Rest rest, co_await folders_.walk(path));
        co_return co_await read_path(client_, *rest.start, rest.path, wanted);
    }

    nfsrdma_client& client_;
    std::span<Item> items_;
    // So that none is unregistered before its turn, and a device's then taken for the host's.
    std::vector<std::shared_ptr<io::Region>> blocks_;
    size_t next_ = 0;
    SharedFolders folders_;
    size_t first_failed_ = SIZE_MAX;
    Error first_failure_{Layer::system, ENOMEM};
};

template <class Item>
Job read_many(nfsrdma_client& client, Start start, Item* items, size_t count) {
    if (items == nullptr && count > 0) co_return null_argument();
    if (count > INT_MAX) co_return Error(Layer::usage, EINVAL, "the count is too large");
    CO_ASSIGN(vfs::Pathnames paths, start.in(client));
    io::Cancellation* cancellation = co_await io::CurrentCancellation();
    Reading<Item> reading(client, paths, std::span(items, count));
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
             read_many<nfsrdma_whole_file>, client, nullptr, files, count)
DEFINE_TWINS(ssize_t, nfsrdma_read_filesat, (nfsrdma_dir * dir, nfsrdma_whole_file* files, size_t count),
             read_many<nfsrdma_whole_file>, client_of(dir), dir, files, count)
DEFINE_TWINS(ssize_t, nfsrdma_read_ranges, (nfsrdma_client* client, nfsrdma_range* ranges, size_t count),
             read_many<nfsrdma_range>, client, nullptr, ranges, count)
DEFINE_TWINS(ssize_t, nfsrdma_read_rangesat, (nfsrdma_dir * dir, nfsrdma_range* ranges, size_t count),
             read_many<nfsrdma_range>, client_of(dir), dir, ranges, count)
