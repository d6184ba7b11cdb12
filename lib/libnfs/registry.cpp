#include "lib/libnfs/registry.hpp"

#include <pthread.h>
#include <semaphore.h>

#include <csignal>
#include <unordered_set>

#include "lib/libnfs/context.hpp"

namespace nfsrdma::libnfs::open_files {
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

} // namespace nfsrdma::libnfs::open_files
