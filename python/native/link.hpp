// One client of the library, shared among threads that may each wait for it or end it. It knows nothing of
// Python, and is used without the GIL.
#pragma once

#include <nfsrdma/nfsrdma.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

namespace nfsrdma::python {

using Clock = std::chrono::steady_clock;

struct Outcome {
    int64_t value = 0; // or a negative errno
    std::string message;

    // For what a C function has just returned on this thread.
    static Outcome of(int64_t value) { return {value, value < 0 ? nfsrdma_error() : ""}; }
};

// Somebody's operation, whose callback comes here.
struct Pending {
    bool is_done = false; // under the link's mutex
    // It uses no memory of the caller's and may be deaf to an abort, so nobody waits for it after one.
    bool may_be_left = false;
};

class Link : public std::enable_shared_from_this<Link> {
public:
    // Takes the client over. In a forked child nothing is destroyed, since any lock may be held.
    static std::shared_ptr<Link> adopt(nfsrdma_client* client);

    // If so, no other member may be called.
    bool is_inherited() const;

    // One at a time, so that no call races the close of its file.
    Outcome call(const std::function<int64_t(nfsrdma_client*)>& function);
    // The same, for a function that starts `pending`.
    Outcome start(const Pending& pending, const std::function<int64_t(nfsrdma_client*)>& function);
    // For its callback.
    void finish(Pending& pending);
    bool has_awaited_operations() const { return awaited_ > 0; }
    // Runs callbacks, unless another thread does. False if `until` comes first.
    bool await(const Pending& pending, Clock::time_point until);
    // Runs the callbacks that are due.
    void poll();

    struct News {
        std::vector<Pending*> finished;
        std::vector<std::string> log;
    };
    News take_news();

    // Goes on by itself, on a thread, since a disconnect cannot be interrupted.
    void begin_disconnect(std::optional<Clock::time_point> deadline);
    std::optional<Outcome> await_disconnect(Clock::time_point until);

private:
    explicit Link(nfsrdma_client* client);
    static void log(const char* line, void* self);
    int service(std::unique_lock<std::mutex>& lock, int timeout_ms);
    void disconnect(std::optional<Clock::time_point> deadline);

    nfsrdma_client* const client_;
    const unsigned process_;
    std::mutex call_mutex_;
    std::atomic<int64_t> awaited_ = 0;

    std::mutex mutex_;
    std::condition_variable changed_;
    bool is_serviced_ = false;
    bool is_ending_ = false;
    std::optional<Outcome> end_;
    News news_;
};

void set_thread_deadline(Clock::time_point deadline);

} // namespace nfsrdma::python
