#include "lib/core/file_system.hpp"

#include <fcntl.h>

#include "rpc/io/detachable.hpp"

namespace nfsrdma {
namespace {

// Each operation holds one share of a file, and close() takes them all.
constexpr size_t all_shares = SIZE_MAX / 2;

OpenMode mode_of(int flags) {
    const int access = flags & O_ACCMODE;
    return {.read = access != O_WRONLY, .write = access != O_RDONLY};
}

io::Task<void> close_unused(Backend& backend, std::shared_ptr<OpenFile> file) {
    co_return co_await backend.close(*file);
}

bool beyond_any_file(uint64_t offset, size_t size) {
    return offset > INT64_MAX || size > INT64_MAX - offset;
}

} // namespace

File::File(io::Loop& loop, Backend& backend, Opened opened, std::shared_ptr<WriteBack> write_back,
           bool write_through)
    : backend_(backend),
      transfer_(loop, backend),
      open_(std::move(opened.file)),
      attributes_(opened.attributes),
      write_back_(std::move(write_back)),
      write_through_(write_through),
      failures_told_to_write_(write_back_->failure_count()),
      failures_told_to_sync_(write_back_->failure_count()),
      in_progress_(loop, all_shares) {}

// Unstable data is committed before it is read back: a restarted server would serve the older bytes.
io::Task<size_t> File::read(uint64_t offset, io::Payload destination) {
    if (!open_->mode.read) co_return Error(Layer::usage, EBADF, "the file is not open for reading");
    if (beyond_any_file(offset, destination.size()))
        co_return Error(Layer::usage, EINVAL, "the offset is out of range");
    const auto share = co_await in_progress_.acquire();
    if (write_back_->overlaps(offset, destination.size())) CO_TRY(co_await write_back_->sync());
    const uint64_t unstable_end = write_back_->unstable_end();
    // Most reads are over after one call, and a frame for the loop that follows is a fair part of their cost.
    ReadReply first;
    if (!destination.empty() && destination.size() <= backend_.limits().max_read) {
        CO_ASSIGN(first, co_await backend_.path_for(destination.size()).read(*open_, offset, destination));
        ++backend_.transfers;
    }
    size_t count = first.count;
    if (count < destination.size() && !first.at_end) {
        CO_ASSIGN(const size_t rest,
                  co_await transfer_.read(*open_, offset + count, destination.after(count)));
        count += rest;
    }
    if (count == destination.size() || unstable_end <= offset + count) co_return count;
    // The server does not know yet that the file goes on, so this range is a hole and not its end.
    CO_TRY(co_await write_back_->sync());
    co_return co_await transfer_.read(*open_, offset, destination);
}

Result<void> File::unreported_failure(uint64_t& reported) const {
    if (std::exchange(reported, write_back_->failure_count()) == write_back_->failure_count()) return {};
    return write_back_->last_failure();
}

Result<void> File::check_writable(uint64_t offset, size_t size) {
    if (!open_->mode.write) return Error(Layer::usage, EBADF, "the file is not open for writing");
    if (open_->broken) return *open_->broken;
    if (beyond_any_file(offset, size)) return Error(Layer::usage, EFBIG);
    return unreported_failure(failures_told_to_write_);
}

io::Task<void> File::write(uint64_t offset, io::Payload source, io::Buffer owner) {
    if (write_through_) co_return co_await write_through(offset, source);
    CO_TRY(check_writable(offset, source.size()));
    const auto share = co_await in_progress_.acquire();
    auto buffering = write_back_->write(open_, offset, source, std::move(owner));
    co_return co_await buffering;
}

io::Task<void> File::write_through(uint64_t offset, io::Payload source) {
    CO_TRY(check_writable(offset, source.size()));
    if (source.empty()) co_return {};
    const auto share = co_await in_progress_.acquire();
    co_return co_await write_back_->write_through(*open_, offset, source);
}

io::Task<void> File::sync() {
    const auto share = co_await in_progress_.acquire();
    if (!write_back_->is_clean()) CO_TRY(co_await write_back_->sync());
    failures_told_to_write_ = write_back_->failure_count();
    co_return unreported_failure(failures_told_to_sync_);
}

io::Task<void> File::set_lock(Lock lock, bool will_wait) {
    const auto share = co_await in_progress_.acquire();
    write_back_->revise();
    const Result<void> outcome = co_await backend_.set_lock(*open_, lock, will_wait);
    write_back_->revise();
    co_return outcome;
}

io::Task<std::optional<Lock>> File::test_lock(Lock lock) {
    const auto share = co_await in_progress_.acquire();
    co_return co_await backend_.test_lock(*open_, lock);
}

io::Task<void> File::close() {
    co_await in_progress_.acquire(all_shares);
    Result<void> synced;
    if (open_->mode.write) synced = co_await sync();
    const Result<void> closed = co_await backend_.close(*open_);
    co_return synced ? closed : synced;
}

FileSystem::FileSystem(rpc::Environment& environment, Backend& backend, const Options& options)
    : environment_(environment),
      backend_(backend),
      read_only_(options.read_only),
      synchronous_(options.synchronous),
      write_backs_(environment, backend, options.max_dirty) {
    backend.observe(*this);
}

io::Task<void> FileSystem::write_out(const FileHandle& handle) {
    const auto write_back = write_backs_.find(handle);
    if (write_back) co_return co_await write_back->sync();
    co_return {};
}

bool FileSystem::has_unwritten(const FileHandle& handle) const {
    const auto write_back = write_backs_.find(handle);
    return write_back && !write_back->is_clean();
}

void FileSystem::on_cache_void(const FileHandle& handle) {
    if (on_file_at_risk) on_file_at_risk(handle);
}

void FileSystem::on_lock_released(const FileHandle& handle) {
    for (LockWait& wait : lock_waits) {
        if (wait.handle == handle) wait.wake();
    }
}

Result<void> FileSystem::check_writable() const {
    if (read_only_) return Error(Layer::usage, EROFS);
    return {};
}

bool FileSystem::reconcile(const FileHandle& handle, Attributes& attributes, Moment asked) const {
    const auto write_back = write_backs_.find(handle);
    return !write_back || write_back->reconcile(attributes, asked);
}

bool FileSystem::was_settled(const FileHandle& handle, Moment asked) const {
    const auto write_back = write_backs_.find(handle);
    return !write_back || write_back->was_settled(asked);
}

io::Task<Attributes> FileSystem::get_attributes(Caller caller, const FileHandle& handle) {
    const auto write_back = write_backs_.find(handle);
    if (write_back) CO_TRY(co_await write_back->flush());
    const Moment asked = now();
    CO_ASSIGN(Attributes attributes, co_await backend_.get_attributes(caller, handle));
    reconcile(handle, attributes, asked);
    co_return attributes;
}

// Data sent again after a server restart would undo a new size or time, so it is committed first.
io::Task<Attributes> FileSystem::set_attributes(Caller caller, const FileHandle& handle,
                                                const AttributeChanges& changes, OpenFile* file) {
    CO_TRY(check_writable());
    if (changes.size && beyond_any_file(*changes.size, 0)) co_return Error(Layer::usage, EFBIG);
    const auto write_back = write_backs_.find(handle);
    if (write_back) CO_TRY(co_await write_back->sync());
    OpenFile* via = file != nullptr && file->mode.write ? file : nullptr;
    const Moment asked = now();
    CO_ASSIGN(Attributes attributes, co_await backend_.set_attributes(caller, handle, changes, via));
    if (write_back && changes.size)
        write_back->note_truncation(std::max(*changes.size, write_back->unstable_end()));
    reconcile(handle, attributes, asked);
    co_return attributes;
}

io::Task<std::unique_ptr<File>> FileSystem::open(rpc::SharedCredential credential, const FileHandle& handle,
                                                 int flags, bool to_execute) {
    OpenMode mode = mode_of(flags);
    mode.execute = to_execute;
    if (mode.write || (flags & O_TRUNC) != 0) CO_TRY(check_writable());
    const Moment asked = now();
    CO_ASSIGN(Opened opened, co_await backend_.open(credential, handle, mode));
    auto finishing = finish_open(std::move(opened), flags, asked);
    co_return co_await finishing;
}

io::Task<std::unique_ptr<File>> FileSystem::create(rpc::SharedCredential credential,
                                                   const FileHandle& directory, const std::string& name,
                                                   int flags, uint32_t permissions) {
    CO_TRY(check_writable());
    const Creation creation{.permissions = permissions & 07777, .exclusive = (flags & O_EXCL) != 0};
    const OpenMode mode = mode_of(flags);
    const Moment asked = now();
    CO_ASSIGN(Opened opened, co_await backend_.create(credential, directory, name, mode, creation));
    auto finishing = finish_open(std::move(opened), flags, asked);
    co_return co_await finishing;
}

io::Task<std::unique_ptr<File>> FileSystem::finish_open(Opened opened, int flags, Moment asked) {
    const std::shared_ptr<OpenFile> state = opened.file;
    const auto write_back = write_backs_.of(state->handle);
    write_back->reconcile(opened.attributes, asked);
    if ((flags & O_TRUNC) != 0 && !opened.created) {
        AttributeChanges empty;
        empty.size = 0;
        empty.modified.to = TimeChange::To::server_time;
        const Caller caller = state->caller();
        const Result<Attributes> truncated =
            co_await set_attributes(caller, state->handle, empty, state.get());
        if (!truncated) {
            auto closing = io::detachable(background(), close_unused(backend_, state), true);
            (void)co_await closing;
            co_return truncated.error();
        }
        opened.attributes = *truncated;
    }
    const bool write_through = synchronous_ || (flags & (O_DSYNC | O_DIRECT)) != 0;
    co_return std::make_unique<File>(environment_.loop, backend_, std::move(opened), write_back,
                                     write_through);
}

} // namespace nfsrdma
