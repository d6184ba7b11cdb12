// What coroutines on one loop wait for: each other, time, and a share of something limited.
#pragma once

#include <coroutine>

#include "rpc/io/cancellation.hpp"
#include "rpc/io/task.hpp"

namespace nfsrdma::io {

// The base of awaitables. Its coroutine resumes from the ready queue, never inside its waker.
class Suspension : public Work {
public:
    Suspension() : Work(Callback::to<&Suspension::resume>(this)) {}

    static bool await_ready() noexcept { return false; }
    void await_resume() const noexcept {}

protected:
    void park(std::coroutine_handle<> coroutine) { coroutine_ = coroutine; }

private:
    void resume() { coroutine_.resume(); }

    std::coroutine_handle<> coroutine_;
};

// A wait that the task's cancellation ends, with its reason. `Wait` has give_up(), which is false if
// it is over already.
template <class Wait>
class Cancellable : public Wait {
public:
    using Wait::Wait;

    template <class Promise>
    bool await_suspend(std::coroutine_handle<Promise> coroutine) {
        cancellation_ = coroutine.promise().cancellation;
        was_cancelled_ = cancellation_ != nullptr && cancellation_->is_requested();
        if (was_cancelled_ || !Wait::await_suspend(coroutine)) return false;
        if (cancellation_ != nullptr) cancellation_->watch(watcher_);
        return true;
    }

    auto await_resume() {
        using Value = decltype(Wait::await_resume());
        watcher_.unlink();
        if (was_cancelled_) return Result<Value>(cancellation_->reason());
        if constexpr (std::is_void_v<Value>) {
            return Result<void>();
        } else {
            return Result<Value>(Wait::await_resume());
        }
    }

private:
    void on_cancelled() { was_cancelled_ = was_cancelled_ || Wait::give_up(); }

    Cancellation* cancellation_ = nullptr;
    Cancellation::Watcher watcher_{Callback::to<&Cancellable::on_cancelled>(this)};
    bool was_cancelled_ = false;
};

// Lets the loop run before the coroutine goes on.
class Yield : public Suspension {
public:
    explicit Yield(Loop& loop) : loop_(loop) {}

    void await_suspend(std::coroutine_handle<> coroutine) {
        park(coroutine);
        loop_.post(*this);
    }

private:
    Loop& loop_;
};

// Lets time pass.
class Sleep : public Suspension {
public:
    Sleep(Loop& loop, Duration time)
        : loop_(loop), time_(time), timer_(loop, Callback::to<&Sleep::give_up>(this)) {}
    bool await_suspend(std::coroutine_handle<> coroutine) {
        park(coroutine);
        timer_.start_after(time_);
        return true;
    }

protected:
    bool give_up() {
        loop_.post(*this);
        return true;
    }

private:
    Loop& loop_;
    Duration time_;
    Timer timer_;
};

// A condition variable: wait in a loop that tests the condition.
class Condition : NonMovable {
public:
    class Wait : public Suspension {
    public:
        Wait(Condition& condition, TimePoint deadline)
            : condition_(condition),
              loop_(condition.loop_),
              deadline_(deadline),
              timer_(loop_, Callback::to<&Wait::expire>(this)) {}

        bool await_suspend(std::coroutine_handle<> coroutine);

    protected:
        bool give_up() {
            expire();
            return true;
        }

    private:
        void expire();

        Condition& condition_; // may be gone once it has notified
        Loop& loop_;
        TimePoint deadline_;
        Timer timer_;
    };

    explicit Condition(Loop& loop) : loop_(loop) {}

    Wait wait() { return {*this, never}; }
    Wait wait_until(TimePoint deadline) { return {*this, deadline}; }
    Wait wait_at_most(Duration limit) { return {*this, loop_.now() + limit}; }
    Cancellable<Wait> wait_unless_cancelled(TimePoint deadline = never) { return {*this, deadline}; }
    void notify_all();

private:
    Loop& loop_;
    List<Work> waiters_;
};

// Hands out amounts strictly in order of arrival. One larger than the whole is granted alone.
class Semaphore : NonMovable {
public:
    class Permit {
    public:
        Permit() = default;
        Permit(Permit&& other) noexcept
            : owner_(std::exchange(other.owner_, nullptr)), amount_(other.amount_) {}
        Permit& operator=(Permit other) noexcept {
            std::swap(owner_, other.owner_);
            std::swap(amount_, other.amount_);
            return *this;
        }
        ~Permit() {
            if (owner_ != nullptr) owner_->release(amount_);
        }

    private:
        friend Semaphore;
        Permit(Semaphore& owner, size_t amount) : owner_(&owner), amount_(amount) {}

        Semaphore* owner_ = nullptr;
        size_t amount_ = 0;
    };

    class Acquire : public Suspension {
    public:
        Acquire(Semaphore& owner, size_t amount) : owner_(owner), amount_(amount) {}

        bool await_suspend(std::coroutine_handle<> coroutine);
        Permit await_resume() const noexcept { return {owner_, amount_}; }

    protected:
        bool give_up();

    private:
        friend Semaphore;
        Semaphore& owner_;
        size_t amount_;
        bool is_granted_ = false;
    };

    // As a capacity it limits nobody, and to acquire it is to wait for all others and keep new ones out.
    static constexpr size_t everything = SIZE_MAX / 2;

    Semaphore(Loop& loop, size_t capacity) : loop_(loop), capacity_(capacity) {}

    Acquire acquire(size_t amount = 1) { return {*this, amount}; }
    Cancellable<Acquire> acquire_unless_cancelled(size_t amount = 1) { return {*this, amount}; }
    void resize(size_t capacity) {
        capacity_ = capacity;
        release(0);
    }
    size_t used() const { return used_; }
    size_t capacity() const { return capacity_; }
    bool has_waiters() const { return !waiters_.empty(); }
    bool would_wait(size_t amount) const { return has_waiters() || !fits(amount); }

private:
    bool fits(size_t amount) const { return used_ == 0 || used_ + amount <= capacity_; }
    void release(size_t amount);

    Loop& loop_;
    size_t capacity_;
    size_t used_ = 0;
    List<Acquire> waiters_;
};

// Runs tasks side by side. It must be joined before it, or anything that they use, is destroyed.
class TaskGroup : NonMovable {
public:
    class Join : public Suspension {
    public:
        Join(TaskGroup& group, size_t leave_running) : group_(group), leave_running_(leave_running) {}

        bool await_suspend(std::coroutine_handle<> coroutine);
        // The first error of any task so far.
        Result<void> await_resume() const { return group_.outcome_; }

    private:
        friend TaskGroup;
        TaskGroup& group_;
        size_t leave_running_;
    };

    explicit TaskGroup(Loop& loop) : loop_(loop) {}

    Loop& loop() const { return loop_; }
    void spawn(Task<void> task);
    size_t running() const { return running_; }
    // Allocates nothing, so it cannot fail to wait. One coroutine at a time may wait.
    Join join(size_t leave_running = 0) { return {*this, leave_running}; }

private:
    Loop& loop_;
    size_t running_ = 0;
    Result<void> outcome_;
    Join* joiner_ = nullptr;
};

// Drives the loop from this thread until the task ends.
template <class T>
Result<T> run(Loop& loop, Task<T> task) {
    std::optional<Result<T>> outcome;
    start(std::move(task), [&outcome](Result<T> result) { outcome.emplace(std::move(result)); });
    while (!outcome) loop.turn();
    return std::move(*outcome);
}

} // namespace nfsrdma::io
