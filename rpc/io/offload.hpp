// Threads for the few things that can only block: name resolution, rpcbind and MOUNT.
#pragma once

#include <functional>
#include <thread>

#include "rpc/io/sync.hpp"

namespace nfsrdma::io {

// Resumes its coroutine when another thread posts it, which that may do before the coroutine
// waits: the loop cannot run it until then.
class ForeignWakeup : public Suspension {
public:
    void await_suspend(std::coroutine_handle<> coroutine) { park(coroutine); }
};

// The thread blocks every signal: the application's handlers stay on its own threads, and a
// broken socket cannot raise SIGPIPE.
Result<std::thread> start_thread(const char* name, std::function<void()> body);

// Runs `job` on a thread of its own while the loop carries on.
template <class T = void>
Task<T> offload(Loop& loop, std::type_identity_t<std::function<Result<T>()>> job) {
    Result<T> outcome;
    ForeignWakeup end;
    const auto body = [&] {
        try {
            outcome = job();
        } catch (const std::bad_alloc&) {
            outcome = Error(Layer::system, ENOMEM);
        }
        loop.post_from_any_thread(end);
    };
    CO_ASSIGN(std::thread thread, start_thread("nfsrdma-helper", body));
    co_await end;
    thread.join();
    co_return outcome;
}

} // namespace nfsrdma::io
