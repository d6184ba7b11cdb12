// Lets any number of application threads share one loop.
//
// The loop has one owner at a time. A caller that finds it free drives it, and so pays for no
// hand-off; others queue their work and sleep. A progress thread takes over an unattended loop, so
// that buffered writes and the server's RDMA Reads go on while the application computes.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "rpc/io/sync.hpp"

namespace nfsrdma {

class SharedLoop : io::NonMovable {
    struct Waiter;

public:
    class Operation : public io::Work {
    public:
        Operation() : Work(io::Callback::to<&Operation::start>(this)) {}
        virtual ~Operation() = default;

        // On the loop. It must lead to one call of SharedLoop::complete().
        virtual void start() = 0;
        // For one that was submitted: on an application thread that does not own the loop.
        virtual void deliver() noexcept {}

    private:
        friend SharedLoop;
        Waiter* waiter_ = nullptr;
    };

    // A deadline that has passed.
    static constexpr io::TimePoint at_once{};

    static Result<std::unique_ptr<SharedLoop>> create();
    ~SharedLoop();

    io::Loop& loop() const { return *loop_; }
    // While the progress thread runs, only operations may touch what belongs to the loop.
    Result<void> start_progress_thread(const char* thread_name);
    void stop_progress_thread();
    // While summoned it takes a free loop at once, and keeps it. This is for work that is posted to the loop
    // itself.
    void summon_progress_thread(bool is_summoned);
    // A hint: whether an application's thread is driving the loop.
    bool has_caller() const {
        const Owner now = owner();
        return now == Owner::caller || now == Owner::servicer;
    }

    // Blocks until the operation is complete.
    void run(Operation& operation);
    // The same, for what must run on the loop and never waits.
    Result<void> run(const std::function<Result<void>()>& errand);
    void submit(std::unique_ptr<Operation> operation);
    void complete(Operation& operation);
    // Delivers completed operations, waiting for one until the deadline.
    size_t service(io::TimePoint deadline);
    bool has_operations() const { return operations_ > 0; }
    // Whether this thread is inside Operation::deliver().
    bool is_delivering() const;
    // Only a signal handler, or a log function, can find this true.
    bool is_driven_by_this_thread() const;
    Result<int> descriptor();

    // Between the two, this thread's submissions are held until anyone next drives the loop.
    Result<void> begin_batch();
    Result<void> end_batch();

private:
    struct Waiter : io::ListHook<>, io::NonMovable {
        std::atomic<bool> done = false;
        bool wants_completions = false;
        std::condition_variable wakeup;
    };
    enum class Owner : uint8_t { nobody, caller, servicer, progress_thread };
    using Lock = std::unique_lock<std::mutex>;

    explicit SharedLoop(std::unique_ptr<io::Loop> loop);

    void wait(Waiter& waiter, Operation* operation, io::TimePoint deadline);
    void drive(Waiter& waiter, io::TimePoint deadline);
    Owner owner() const { return owner_.load(std::memory_order_relaxed); }
    void set_owner(Owner owner) { owner_.store(owner, std::memory_order_relaxed); }
    bool progress_thread_is_awaited() const {
        return is_summoned_ && owner() == Owner::nobody && waiters_.empty();
    }
    void dismiss_progress_thread();
    void release(Lock& lock);
    void post_held();
    void take_back_undelivered();
    void flush(Lock& lock);
    void make_progress();
    void on_deadline() { deadline_passed_ = true; }

    std::unique_ptr<io::Loop> loop_;
    io::Timer deadline_timer_;
    bool deadline_passed_ = false;

    std::mutex mutex_;
    std::atomic<Owner> owner_ = Owner::nobody; // changed under the lock
    uint64_t drives_ = 0; // by callers; posting alone serves neither timers nor descriptors
    io::List<Waiter> waiters_;
    io::List<Operation> held_; // not yet given to the loop
    io::List<Operation> completed_;

    io::Descriptor pollable_;
    io::Descriptor completion_signal_;
    std::atomic<bool> is_polled_ = false;
    bool signal_is_raised_ = false;

    std::atomic<bool> progress_thread_must_yield_ = false;
    bool progress_thread_must_stop_ = false;
    std::condition_variable progress_thread_wakeup_;
    std::thread progress_thread_;
    std::atomic<bool> is_summoned_ = false;

    // Submitted and not yet taken for delivery. Threads that read on workers look at it.
    alignas(io::cache_line) std::atomic<size_t> operations_ = 0;
};

} // namespace nfsrdma
