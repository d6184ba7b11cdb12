// Locks.
#include "lib/proto/backend.hpp"
#include "lib/vfs/operations.hpp"
#include "rpc/io/detachable.hpp"

namespace nfsrdma::vfs {
namespace {

using namespace std::chrono_literals;

constexpr io::Duration first_poll = 20ms;
constexpr io::Duration longest_poll = 1s;
// A server that says when a lock is free does not promise to.
constexpr io::Duration poll_beside_notices = 5s;

// flock(2) takes any open file, but NFSv4 ties a lock to the mode of its open.
bool may_take(const OpenFile& file, const FileLock& lock) {
    if (lock.type == LockType::none || (lock.is_flock && !file.inode().superblock.backend().keeps_opens()))
        return true;
    return lock.type == LockType::shared ? file.mode().read : file.mode().write;
}

// Once begun it runs to its end, or the two sides could disagree on who holds what.
io::Task<void> attempt(OpenFile& file, const FileLock& lock, bool will_wait) {
    return io::detachable(file.inode().superblock.background, file.set_lock(lock, will_wait));
}

io::Task<void> change_lock(OpenFile& file, FileLock lock, LockWait* wait) {
    const bool may_give_up = lock.type != LockType::exclusive && file.holds_locks(lock.owner);
    auto settling = may_give_up ? file.quiesce() : file.commit();
    CO_TRY(co_await settling);
    if (wait == nullptr) co_return co_await attempt(file, lock, false);

    file.inode().lock_waits.push_back(*wait);
    for (io::Duration pause = first_poll;; pause = std::min(pause * 2, longest_poll)) {
        wait->is_woken = false;
        const Result<void> outcome = co_await attempt(file, lock, true);
        if (outcome || outcome.error().code() != EAGAIN) co_return outcome;
        const io::TimePoint next = file.inode().superblock.loop().now() +
                                   (file.context().hears_of_unlocks ? poll_beside_notices : pause);
        if (!wait->is_woken && !wait->is_interrupted)
            CO_TRY(co_await wait->wakeup.wait_unless_cancelled(next));
        if (wait->is_interrupted) co_return Error(Layer::usage, EINTR);
    }
}

} // namespace

io::Task<void> set_lock(OpenFile& file, FileLock lock, LockWait* wait) {
    if (!may_take(file, lock)) {
        co_return Error(Layer::usage, EBADF,
                        "a shared lock needs the file open for reading, and an exclusive one for writing");
    }
    Inode& inode = file.inode();
    KernelCache& kernel = inode.superblock.kernel();
    const bool had_locks = file.holds_locks(lock.owner);
    // What was changed through a mapping belongs under the lock too.
    if (had_locks && lock.type != LockType::exclusive && inode.writers > 0)
        CO_TRY(co_await kernel.collect_pages(inode));
    CO_TRY(co_await change_lock(file, lock, wait));
    if (lock.type == LockType::none) co_return {};

    // Whoever held the lock before may have changed the file. Without a kernel, all that is kept of it is how
    // far this client has written.
    if (!inode.superblock.has_kernel()) {
        inode.note_truncation(inode.write_back->unstable_end());
        co_return {};
    }
    const Caller caller = file.context().caller();
    inode.drop_written();
    Result<void> forgotten = co_await revalidate(inode, caller);
    if (forgotten) forgotten = co_await kernel.drop_pages(inode);
    // Giving it up would take part of the earlier locks with it. The caller's close releases them all.
    lock.type = LockType::none;
    if (!forgotten && !had_locks) (void)co_await change_lock(file, lock, nullptr);
    co_return forgotten;
}

io::Task<void> release_locks(OpenFile& file, LockOwner owner) {
    const FileLock everything{.owner = owner};
    if (file.holds_locks(owner)) co_return co_await change_lock(file, everything, nullptr);
    file.forget_locks(owner);
    co_return {};
}

io::Task<std::optional<FileLock>> test_lock(OpenFile& file, const FileLock& lock) {
    return io::detachable(file.inode().superblock.background, file.test_lock(lock));
}

} // namespace nfsrdma::vfs
