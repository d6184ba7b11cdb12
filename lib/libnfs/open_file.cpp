#include "lib/libnfs/open_file.hpp"

#include <pthread.h>
#include <semaphore.h>

#include <csignal>
#include <unordered_set>

#include "lib/libnfs/call.hpp"

void nfsfh::end_transfer(uint64_t serial) {
    --transfers_;
    for (nfsrdma::libnfs::Turn* turn : turns_) {
        if (serial < turn->serial_) --turn->transfers_ahead_;
    }
    advance();
}

// A loop, where each turn that ends at once would otherwise resume the next a level deeper.
void nfsfh::advance() {
    if (turns_.empty() || std::exchange(is_advancing_, true)) return;
    while (!turns_.empty() && !turns_.front()->call_.blocks() && !turns_.front()->has_begun_ &&
           turns_.front()->try_to_begin())
        turns_.front()->call_.resume();
    is_advancing_ = false;
}

void nfsfh::cancel_lock_waits() const {
    for (const nfsrdma::libnfs::Call* call : lock_waits) nfsrdma_cancel(context.client, call);
}

namespace nfsrdma::libnfs {

Turn::Turn(Call& call, nfsfh& file, Effect effect) : call_(call), file_(file), effect_(effect) {
    // From inside a callback a blocking call cannot wait for others, since that very one may be among them.
    const bool has_earlier = file.transfers_ > 0 || !file.turns_.empty();
    if (!call.blocks() || (has_earlier && !call.context.is_in_callback())) join_queue();
}

void Turn::join_queue() {
    serial_ = file_.next_serial_;
    transfers_ahead_ = file_.transfers_;
    file_.turns_.push_back(this);
    is_queued_ = true;
    if (effect_ == Effect::changes_data) ++file_.changes_queued_;
}

bool Turn::is_due() const {
    return file_.turns_.front() == this && transfers_ahead_ == 0;
}

bool Turn::try_to_begin() {
    if (!call_.blocks()) return has_begun_ = is_due();
    // The callbacks run here: a program may free what they need as soon as its close returns.
    while (is_queued_ && !is_due()) {
        if (nfsrdma_service(call_.client(), -1) <= 0) break;
    }
    lock_ = std::unique_lock(file_.blocking_turn_);
    return true;
}

void Turn::Wait::await_suspend(std::coroutine_handle<> /*coroutine*/) const {
    turn->call_.detach();
}

void Turn::end() {
    if (lock_) lock_.unlock();
    if (!std::exchange(is_queued_, false)) return;
    if (effect_ == Effect::changes_data) --file_.changes_queued_;
    file_.turns_.remove(this);
    file_.advance();
}

namespace open_files {
namespace {

constexpr time_t exit_patience_seconds = 30;

// Never destroyed, since a program may close files from its own destructors.
struct Registry {
    std::mutex mutex;
    std::unordered_set<std::shared_ptr<nfsfh>> files;
    std::atomic<bool> has_files = false;
    sem_t synced{};
};

Registry& registry() {
    static Registry* const only = [] {
        const auto unlock = [] { registry().mutex.unlock(); };
        pthread_atfork([] { registry().mutex.lock(); }, unlock, unlock);
        return new Registry;
    }();
    return *only;
}

void* sync_all(void* /*unused*/) {
    {
        // The lock keeps other threads from closing a file meanwhile.
        const std::scoped_lock lock(registry().mutex);
        for (const auto& file : registry().files) {
            const int status = file->was_written ? nfsrdma_fsync(file->handle) : 0;
            // EBADF is a forked child's answer, and the data is its parent's.
            if (status < 0 && status != -EBADF)
                warn("a file that was left open lost data: ", nfsrdma_error());
        }
    }
    sem_post(&registry().synced);
    return nullptr;
}

// With libnfs a completed write is on the server, so a program may exit without closing; here it may still be
// buffered. Another thread does the work because this one may be in a signal handler, inside the library.
void sync_at_exit() {
    if (!registry().has_files) return;
    sem_init(&registry().synced, 0, 0);
    sigset_t all;
    sigset_t former;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &former);
    pthread_t thread{};
    if (pthread_create(&thread, nullptr, sync_all, nullptr) == 0) {
        pthread_detach(thread);
    } else {
        sync_all(nullptr);
    }
    pthread_sigmask(SIG_SETMASK, &former, nullptr);

    timespec deadline{};
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec += exit_patience_seconds;
    while (sem_clockwait(&registry().synced, CLOCK_MONOTONIC, &deadline) != 0) {
        if (errno != EINTR)
            return warn("", "a file that was left open may have lost data: the server is silent");
    }
}

} // namespace

void add(std::shared_ptr<nfsfh> file) {
    // This late, so that it runs before the destructors of what a mount has made.
    [[maybe_unused]] static const int registered = std::atexit(sync_at_exit);
    const std::scoped_lock lock(registry().mutex);
    registry().files.insert(std::move(file));
    registry().has_files = true;
}

void remove(nfsfh& file) {
    const std::scoped_lock lock(registry().mutex);
    registry().files.erase(file.shared_from_this());
    registry().has_files = !registry().files.empty();
}

std::vector<std::shared_ptr<nfsfh>> of(const nfs_context& context) {
    const std::scoped_lock lock(registry().mutex);
    std::vector<std::shared_ptr<nfsfh>> found;
    for (const auto& file : registry().files) {
        if (&file->context == &context) found.push_back(file);
    }
    return found;
}

void remove_all(const nfs_context& context) {
    const std::scoped_lock lock(registry().mutex);
    std::erase_if(registry().files, [&](const auto& file) {
        if (&file->context != &context) return false;
        file->cancel_lock_waits();
        return true;
    });
    registry().has_files = !registry().files.empty();
}

} // namespace open_files
} // namespace nfsrdma::libnfs
