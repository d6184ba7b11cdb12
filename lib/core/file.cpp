#include "lib/core/file.hpp"

namespace nfsrdma {

File::File(io::Loop& loop, Backend& backend, Opened opened, std::shared_ptr<WriteBack> write_back,
           std::unique_ptr<SillyRenames::Hold> hold, bool write_through)
    : backend_(backend),
      transfer_(loop, backend),
      open_(std::move(opened.file)),
      attributes_(opened.attributes),
      write_back_(std::move(write_back)),
      hold_(std::move(hold)),
      write_through_(write_through),
      cursor_(write_back_->failures().sample()),
      in_progress_(loop, io::Semaphore::everything) {}

// Unstable data is committed before it is read back: a restarted server would serve the older bytes.
io::Task<size_t> File::read(uint64_t offset, io::Payload destination) {
    if (!open_->mode.read) co_return Error(Layer::usage, EBADF, "the file is not open for reading");
    if (beyond_any_file(offset, destination.size()))
        co_return Error(Layer::usage, EINVAL, "the offset is out of range");
    CO_ASSIGN(const auto share, co_await in_progress_.acquire_unless_cancelled());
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

Result<void> File::check_writable(uint64_t offset, size_t size) {
    if (!open_->mode.write) return Error(Layer::usage, EBADF, "the file is not open for writing");
    if (open_->broken) return *open_->broken;
    if (beyond_any_file(offset, size)) return Error(Layer::usage, EFBIG);
    return write_back_->take_failure_of(*open_);
}

io::Task<void> File::write(uint64_t offset, io::Payload source, io::Buffer owner) {
    if (write_through_) co_return co_await write_through(offset, source);
    CO_TRY(check_writable(offset, source.size()));
    CO_ASSIGN(const auto share, co_await in_progress_.acquire_unless_cancelled());
    auto buffering = write_back_->write(open_, offset, source, std::move(owner));
    co_return co_await buffering;
}

io::Task<void> File::write_through(uint64_t offset, io::Payload source) {
    CO_TRY(check_writable(offset, source.size()));
    if (source.empty()) co_return {};
    CO_ASSIGN(const auto share, co_await in_progress_.acquire_unless_cancelled());
    co_return co_await write_back_->write_through(*open_, offset, source);
}

io::Task<void> File::commit() {
    CO_ASSIGN(const auto share, co_await in_progress_.acquire_unless_cancelled());
    if (!write_back_->is_clean()) CO_TRY(co_await write_back_->sync());
    co_return {};
}

io::Task<void> File::sync() {
    CO_TRY(co_await commit());
    Result<void> outcome = unseen_by_sync();
    mark_failures_seen();
    co_return outcome;
}

void File::mark_failures_seen() {
    (void)write_back_->take_failure_of(*open_);
    cursor_ = write_back_->mark_failures_seen();
}

io::Task<void> File::quiesce() {
    CO_TRY(co_await in_progress_.acquire_unless_cancelled(io::Semaphore::everything));
    CO_TRY(co_await write_back_->await_direct_changes());
    co_return co_await commit();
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
    hold_->announce_end();
    co_await in_progress_.acquire(io::Semaphore::everything);
    Result<void> synced;
    if (open_->mode.write) synced = co_await commit();
    if (open_->mode.write && synced) synced = write_back_->failures().since(cursor_.at_close);
    (void)write_back_->take_failure_of(*open_);
    const Result<void> closed = co_await backend_.close(*open_);
    SillyRenames& renames = hold_->owner();
    hold_.reset();
    CO_TRY(co_await renames.await_deletions(&open_->handle));
    co_return synced ? closed : synced;
}

} // namespace nfsrdma
