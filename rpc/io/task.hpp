// Coroutines that yield a Result.
//
// g++ 12 miscompiles some of them; docs/contributing.md lists the constructs to avoid.
#pragma once

#include <coroutine>
#include <optional>
#include <utility>

#include "rpc/io/frame_pool.hpp"
#include "rpc/io/result.hpp"

namespace nfsrdma::io {

class Cancellation;

struct PooledPromise {
    Cancellation* cancellation = nullptr;
    static void* operator new(size_t size) noexcept { return allocate_frame(size); }
    static void operator delete(void* frame, size_t size) noexcept { release_frame(frame, size); }
};

// Starts when awaited, and must then run to its end. Arguments passed by reference must live that long.
template <class T>
class [[nodiscard]] Task {
public:
    struct promise_type : PooledPromise {
        std::optional<Result<T>> result;
        std::coroutine_handle<> waiter = std::noop_coroutine();

        struct ResumeWaiter : std::suspend_always {
            std::coroutine_handle<> await_suspend(std::coroutine_handle<promise_type> self) const noexcept {
                return self.promise().waiter;
            }
        };

        Task get_return_object() { return Task(std::coroutine_handle<promise_type>::from_promise(*this)); }
        static Task get_return_object_on_allocation_failure() { return Task(nullptr); }
        std::suspend_always initial_suspend() const noexcept { return {}; }
        ResumeWaiter final_suspend() const noexcept { return {}; }
        void return_value(Result<T> value) { result.emplace(std::move(value)); }
        // Nothing below a task throws, except for want of memory: an empty result says so.
        void unhandled_exception() const noexcept {}
    };

    Task(Task&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
    Task& operator=(Task&&) = delete;
    ~Task() {
        if (handle_) handle_.destroy();
    }

    // In place of the cancellation of whoever awaits it.
    Task under(Cancellation* cancellation) && {
        if (handle_) handle_.promise().cancellation = cancellation;
        return std::move(*this);
    }

    bool await_ready() const noexcept { return !handle_; }

    // A task that ends at once returns here instead of resuming its waiter, so that a long run of
    // such tasks cannot overflow the stack where the compiler makes no tail calls.
    template <class Promise>
    bool await_suspend(std::coroutine_handle<Promise> waiter) noexcept {
        Cancellation*& cancellation = handle_.promise().cancellation;
        if (cancellation == nullptr) cancellation = waiter.promise().cancellation;
        handle_.resume();
        if (handle_.done()) return false;
        handle_.promise().waiter = waiter;
        return true;
    }

    Result<T> await_resume() {
        if (handle_) {
            if (auto& result = handle_.promise().result) return std::move(*result);
        }
        return Error(Layer::system, ENOMEM);
    }

private:
    explicit Task(std::coroutine_handle<promise_type> handle) : handle_(handle) {}

    std::coroutine_handle<promise_type> handle_;
};

// Awaiting it gives the task's own cancellation, or null, and never waits.
class CurrentCancellation {
public:
    static bool await_ready() noexcept { return false; }
    template <class Promise>
    bool await_suspend(std::coroutine_handle<Promise> self) noexcept {
        found_ = self.promise().cancellation;
        return false;
    }
    Cancellation* await_resume() const noexcept { return found_; }

private:
    Cancellation* found_ = nullptr;
};

// A coroutine that starts at once and frees itself. False if there was no memory to start it.
struct Detached {
    struct promise_type : PooledPromise {
        static Detached get_return_object() { return {true}; }
        static Detached get_return_object_on_allocation_failure() { return {false}; }
        static std::suspend_never initial_suspend() noexcept { return {}; }
        static std::suspend_never final_suspend() noexcept { return {}; }
        void return_void() const noexcept {}
        void unhandled_exception() const noexcept {}
    };

    bool started;
};

namespace detail {

template <class T, class Done>
Detached run_then(Task<T> task, Done done) {
    // The task's frame is destroyed first: `done` may end the life of what it refers to.
    std::optional<Result<T>> result;
    {
        Task<T> running = std::move(task);
        result.emplace(co_await running);
    }
    done(std::move(*result));
}

} // namespace detail

// Starts `task` now. `done` gets its Result exactly once, perhaps before this returns.
template <class T, class Done>
void start(Task<T> task, Done done) {
    if (!detail::run_then(std::move(task), done).started) done(Result<T>(Error(Layer::system, ENOMEM)));
}

} // namespace nfsrdma::io
