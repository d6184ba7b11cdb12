// One of a client's further threads, with a loop of its own. The first thread's loop is called home.
#pragma once

#include "lib/io/shared_loop.hpp"
#include "rpc/environment.hpp"
#include "rpc/io/offload.hpp"

namespace nfsrdma {

// Less is not worth handing to another thread.
inline constexpr size_t least_bulk = size_t{64} << 10;

// Its members are for home's owner, unless they say otherwise.
class Worker : io::NonMovable {
public:
    static Result<std::unique_ptr<Worker>> start(rpc::Environment& home, size_t number);
    ~Worker();

    // These three are for any thread. What the environment holds belongs to the worker's loop.
    size_t number() const { return number_; }
    SharedLoop& shared_loop() const { return *shared_loop_; }
    rpc::Environment& environment() { return environment_; }

    // Runs the task on the worker, under the caller's cancellation. It must do nothing before it is awaited.
    template <class T>
    io::Task<T> run(io::Task<T> task);
    // The same, for what never waits.
    io::Task<void> call(std::function<void()> function) { return run(as_task(std::move(function))); }
    size_t tasks_running() const { return tasks_running_; }

    // The same memory, under a region whose registrations are the worker's. That lasts as long as the slice's
    // own.
    io::Slice lend(const io::Slice& slice);
    // The result may refer to `slices`.
    io::Payload lend(const io::Payload& memory, std::vector<io::Slice>& slices);

private:
    // A task's stay on the worker.
    class Visit : public io::ListHook<>, io::NonMovable {
    public:
        Visit(Worker& worker, io::Cancellation* callers);

        io::ForeignWakeup homecoming;

    protected:
        ~Visit();
        virtual void start(io::Cancellation& cancellation) = 0;
        void go_home();

    private:
        friend Worker;
        void arrive();
        void pass_on_cancellation();
        void heed_cancellation();

        Worker& worker_;
        io::Cancellation* callers_;
        io::Cancellation own_;
        std::atomic<bool> is_cancelled_ = false;
        std::atomic<bool> is_overdue_ = false;
        io::Cancellation::Watcher watcher_{io::Callback::to<&Visit::pass_on_cancellation>(this)};
        io::Work arrival_{io::Callback::to<&Visit::arrive>(this)};
    };

    // The task's frame stays home's, so that each thread's pool gets back the frames that it gave.
    template <class T>
    class VisitOf final : public Visit {
    public:
        VisitOf(Worker& worker, io::Cancellation* callers, io::Task<T>& task)
            : Visit(worker, callers), task_(task) {}

        std::optional<Result<T>> result;

    private:
        static io::Task<T> await(io::Task<T>& task) { co_return co_await task; }
        void start(io::Cancellation& cancellation) override {
            io::start(await(task_).under(&cancellation), [this](Result<T> outcome) {
                result.emplace(std::move(outcome));
                go_home();
            });
        }

        io::Task<T>& task_;
    };
    class RegionLoan;

    Worker(rpc::Environment& home, size_t number, std::unique_ptr<SharedLoop> shared_loop);
    static io::Task<void> as_task(std::function<void()> function);
    void send(Visit& visit);
    void heed_cancellations();
    void queue_warning(const std::string& line);
    void tell_warnings();

    rpc::Environment& home_;
    const size_t number_;
    const std::unique_ptr<SharedLoop> shared_loop_;

    alignas(io::cache_line) size_t tasks_running_ = 0;
    io::List<RegionLoan, Worker> loans_;

    alignas(io::cache_line) rpc::Environment environment_;
    io::List<Visit> visits_;
    io::Signal cancellations_;

    std::mutex warnings_mutex_;
    std::vector<std::string> warnings_;
    io::Signal has_warnings_;
};

template <class T>
io::Task<T> Worker::run(io::Task<T> task) {
    io::Cancellation* cancellation = co_await io::CurrentCancellation();
    VisitOf<T> visit(*this, cancellation, task);
    send(visit);
    co_await visit.homecoming;
    co_return std::move(*visit.result);
}

using Workers = std::vector<std::unique_ptr<Worker>>;

// One for each thread but the first. They must end before `home` does, and after every mount that uses them.
Result<Workers> start_workers(rpc::Environment& home, size_t threads);

} // namespace nfsrdma
