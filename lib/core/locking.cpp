#include "lib/core/locking.hpp"

#include "rpc/io/detachable.hpp"

namespace nfsrdma {
namespace {

using namespace std::chrono_literals;

constexpr io::Duration first_poll = 20ms;
constexpr io::Duration longest_poll = 1s;
// A server that says when a lock is free does not promise to.
constexpr io::Duration poll_beside_notices = 5s;

// Once begun it runs to its end, or the two sides could disagree on who holds what.
io::Task<void> attempt(FileSystem& files, File& file, const Lock& lock, bool will_wait) {
    return io::detachable(files.background(), file.set_lock(lock, will_wait));
}

} // namespace

io::Task<std::optional<Lock>> test_lock(FileSystem& files, File& file, const Lock& lock) {
    return io::detachable(files.background(), file.test_lock(lock));
}

io::Task<void> set_lock(FileSystem& files, File& file, Lock lock, LockWait* wait) {
    OpenFile& open = file.state();
    if ((lock.type == LockType::shared && !open.mode.read) ||
        (lock.type == LockType::exclusive && !open.mode.write)) {
        co_return Error(Layer::usage, EBADF,
                        "a shared lock needs the file open for reading, and an exclusive one for writing");
    }
    const bool may_give_up =
        lock.type != LockType::exclusive && files.backend().holds_locks(open, lock.owner);
    auto settling = may_give_up ? file.quiesce() : file.commit();
    CO_TRY(co_await settling);
    if (wait == nullptr) co_return co_await attempt(files, file, lock, false);

    wait->handle = open.handle;
    files.lock_waits.push_back(*wait);
    for (io::Duration pause = first_poll;; pause = std::min(pause * 2, longest_poll)) {
        wait->is_woken = false;
        const Result<void> outcome = co_await attempt(files, file, lock, true);
        if (outcome || outcome.error().code() != EAGAIN) co_return outcome;
        if (!wait->is_woken && !wait->is_interrupted)
            CO_TRY(co_await wait->wakeup.wait_unless_cancelled(
                files.background().loop().now() + (open.hears_of_unlocks ? poll_beside_notices : pause)));
        if (wait->is_interrupted) co_return Error(Layer::usage, EINTR);
    }
}

} // namespace nfsrdma
