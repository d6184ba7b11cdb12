#include "lib/vfs/open_file.hpp"

#include <fcntl.h>

#include "lib/proto/backend.hpp"
#include "lib/vfs/operations.hpp"

namespace nfsrdma::vfs {
namespace {

io::Task<void> close_once_written(std::shared_ptr<OpenContext> context, std::shared_ptr<WriteBack> write_back,
                                  std::unique_ptr<SillyRenames::Hold> hold) {
    const uint64_t errors = write_back->errors().count();
    CO_TRY(co_await write_back->await_end_of_stall());
    hold->announce_end();
    (void)co_await static_cast<Inode&>(*context->inode).superblock.backend().close(*context);
    co_return write_back->errors().since(errors);
}

} // namespace

OpenFile::OpenFile(std::shared_ptr<OpenContext> context, std::unique_ptr<SillyRenames::Hold> hold, int flags)
    : context_(std::move(context)),
      inode_(static_cast<Inode&>(*context_->inode)),
      write_back_(WriteBack::of(inode_)),
      hold_(std::move(hold)),
      is_synchronous_(inode_.superblock.is_synchronous || (flags & (O_DSYNC | O_DIRECT)) != 0),
      cursor_(write_back_->errors().sample()),
      errors_at_open_(write_back_->errors().count()),
      in_progress_(inode_.superblock.loop(), io::Semaphore::everything) {
    if (mode().write) ++inode_.writers;
}

// Unstable data is committed before it is read back: a restarted server would serve the older bytes.
io::Task<size_t> OpenFile::read(uint64_t offset, io::Payload destination) {
    if (!mode().read) co_return Error(Layer::usage, EBADF, "the file is not open for reading");
    if (beyond_any_file(offset, destination.size()))
        co_return Error(Layer::usage, EINVAL, "the offset is out of range");
    if (published_) renew_target();
    IoEngine& engine = inode_.superblock.engine;
    CO_ASSIGN(const auto share, co_await in_progress_.acquire_unless_cancelled());
    if (write_back_->overlaps(offset, destination.size())) CO_TRY(co_await write_back_->sync());
    const uint64_t unstable_end = write_back_->unstable_end();
    CO_ASSIGN(const size_t count, co_await engine.read(*context_, offset, destination));
    if (count == destination.size() || unstable_end <= offset + count) co_return count;
    // The server does not know yet that the file goes on, so this range is a hole and not its end.
    CO_TRY(co_await write_back_->sync());
    co_return co_await engine.read(*context_, offset, destination);
}

std::optional<size_t> OpenFile::read_written(uint64_t offset, io::Payload destination) {
    const std::optional<io::ConstBytes> whole = inode_.written_contents();
    if (!whole || !mode().read) return std::nullopt;
    const io::ConstBytes rest = whole->subspan(std::min<uint64_t>(offset, whole->size()));
    destination.copy_from(rest);
    // From here on the kernel has it.
    if (offset == 0 && rest.size() <= destination.size()) inode_.drop_written();
    return std::min(rest.size(), destination.size());
}

void OpenFile::publish_target(size_t workers) {
    published_ = std::make_unique<PublishedTarget>(write_back_->revision(), workers);
    renew_target();
}

void OpenFile::renew_target() {
    if (published_->get() == nullptr && write_back_->is_clean())
        published_->publish(inode_.superblock.backend().target_for(*context_));
}

Result<void> OpenFile::check_writable(uint64_t offset, size_t size) {
    if (!mode().write) return Error(Layer::usage, EBADF, "the file is not open for writing");
    if (context_->broken) return *context_->broken;
    if (beyond_any_file(offset, size)) return Error(Layer::usage, EFBIG);
    return std::exchange(context_->write_error, {});
}

io::Task<void> OpenFile::store(uint64_t offset, io::Payload source, io::Buffer owner, bool writes_through) {
    const Result<void> allowed = check_writable(offset, source.size());
    // The kernel's pages may have the data already.
    if (!allowed) inode_.invalidate();
    if (!allowed || source.empty()) co_return allowed;
    const uint64_t old_size = inode_.begin_write(offset + source.size());
    const auto share = co_await in_progress_.acquire_unless_cancelled();
    auto writing = writes_through || is_synchronous_ ? write_back_->write_through(*context_, offset, source)
                                                     : write_back_->write(context_, offset, source, owner);
    Result<void> written = share ? Result<void>() : share.error();
    if (share) written = co_await writing;
    inode_.end_write(offset + source.size(), old_size, written.has_value());
    co_return written;
}

io::Task<uint64_t> OpenFile::append(io::Payload source, io::Buffer owner, bool writes_through) {
    Superblock& superblock = inode_.superblock;
    if (inode_.is_stale() || inode_.resizes > 0 || superblock.placing_appends.used() > 0)
        CO_TRY(co_await await_size());
    const uint64_t offset = inode_.attributes().size;
    auto writing = store(offset, source, std::move(owner), writes_through);
    ++inode_.appends;
    const Result<void> written = co_await writing;
    if (--inode_.appends == 0) superblock.size_settled.notify_all();
    CO_TRY(written);
    co_return offset;
}

io::Task<void> OpenFile::await_size() {
    Superblock& superblock = inode_.superblock;
    CO_ASSIGN(const auto turn, co_await superblock.placing_appends.acquire_unless_cancelled());
    if (inode_.is_stale()) CO_TRY(co_await revalidate(inode_, context_->caller()));
    while (inode_.resizes > 0) CO_TRY(co_await superblock.size_settled.wait_unless_cancelled());
    co_return {};
}

io::Task<void> OpenFile::commit() {
    CO_ASSIGN(const auto share, co_await in_progress_.acquire_unless_cancelled());
    co_return co_await inode_.write_out();
}

io::Task<void> OpenFile::sync() {
    CO_TRY(co_await commit());
    Result<void> outcome = unseen_by_sync();
    mark_errors_seen();
    co_return outcome;
}

io::Task<void> OpenFile::flush() {
    if (!mode().write) co_return {};
    CO_TRY(co_await commit());
    if (has_lost_data_) co_return write_back_->errors().last();
    co_return write_back_->errors().report_at_close(cursor_);
}

void OpenFile::mark_errors_seen() {
    if (!has_lost_data_) spare_next_write();
    cursor_ = write_back_->mark_errors_seen();
    if (write_back_->errors().count() > 0) update_ledger();
}

void OpenFile::forget_errors() {
    mark_errors_seen();
    errors_at_open_ = write_back_->errors().count();
}

io::Task<void> OpenFile::quiesce() {
    CO_TRY(co_await in_progress_.acquire_unless_cancelled(io::Semaphore::everything));
    CO_TRY(co_await write_back_->await_direct_changes());
    co_return co_await commit();
}

OpenFileLocks& OpenFile::locks() {
    Superblock& superblock = inode_.superblock;
    if (!locks_) locks_ = std::make_unique<OpenFileLocks>(superblock.loop(), superblock.backend(), *context_);
    return *locks_;
}

io::Task<void> OpenFile::set_lock(FileLock lock, bool will_wait) {
    const auto share = co_await in_progress_.acquire();
    write_back_->revise();
    const Result<void> outcome = co_await locks().set(lock, will_wait);
    write_back_->revise();
    co_return outcome;
}

io::Task<std::optional<FileLock>> OpenFile::test_lock(FileLock lock) {
    const auto share = co_await in_progress_.acquire();
    co_return co_await inode_.superblock.backend().test_lock(*context_, lock);
}

bool OpenFile::holds_locks(const LockOwner& owner) const {
    return inode_.superblock.backend().holds_locks(*context_, owner);
}

void OpenFile::forget_locks(const LockOwner& owner) {
    if (locks_) locks_->forget(owner);
}

io::Task<void> OpenFile::close() {
    Superblock& superblock = inode_.superblock;
    record_.erase();
    if (mode().write) --inode_.writers;
    hold_->announce_end();
    co_await in_progress_.acquire(io::Semaphore::everything);
    Result<void> synced;
    if (mode().write) synced = co_await commit();
    if (!synced && write_back_->is_stalled()) {
        // A removal waits for a hold whose end was announced.
        superblock.background.spawn(
            close_once_written(context_, write_back_, std::make_unique<SillyRenames::Hold>(inode_)));
        hold_.reset();
        co_return synced;
    }
    if (mode().write && synced) synced = write_back_->errors().since(cursor_.at_close);

    const Moment asked = superblock.now();
    const Result<std::optional<Attributes>> closed = co_await superblock.backend().close(*context_);
    if (const std::optional<Attributes> attributes = closed.value_or(std::nullopt))
        inode_.learn_aside(*attributes, asked);
    hold_.reset();
    CO_TRY(co_await superblock.silly_renames.await_deletions(&inode_));
    if (synced && !closed) co_return closed.error();
    co_return synced;
}

} // namespace nfsrdma::vfs
