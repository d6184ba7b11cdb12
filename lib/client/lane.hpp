// One of a client's further threads, with a loop of its own. The first thread's loop is called home.
#pragma once

#include "lib/client/engine.hpp"
#include "rpc/environment.hpp"
#include "rpc/io/offload.hpp"

namespace nfsrdma {

// Its members are for home's owner, unless they say otherwise.
class Lane : io::Pinned {
public:
    static Result<std::unique_ptr<Lane>> start(rpc::Environment& home, size_t number);
    ~Lane();

    // These three are for any thread. What the environment holds belongs to the lane's loop.
    size_t number() const { return number_; }
    Engine& engine() const { return *engine_; }
    rpc::Environment& environment() { return environment_; }

    // Runs the task on the lane, under the caller's cancellation. It must do nothing before it is awaited.
    template <class T>
    io::Task<T> run(io::Task<T> task);
    size_t tasks_running() const { return tasks_running_; }

    // The same memory, under a region whose registrations are the lane's. That lasts as long as the slice's
    // own.
    io::Slice lend(const io::Slice& slice);

private:
    // A task's stay on the lane.
    class Visit : public io::ListHook<>, io::Pinned {
    public:
        Visit(Lane& lane, io::Cancellation* callers);

        io::ForeignWakeup homecoming;

    protected:
        ~Visit();
        virtual void start(io::Cancellation& cancellation) = 0;
        void go_home();

    private:
        friend Lane;
        void arrive();
        void pass_on_cancellation();
        void heed_cancellation();

        Lane& lane_;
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
        VisitOf(Lane& lane, io::Cancellation* callers, io::Task<T>& task)
            : Visit(lane, callers), task_(task) {}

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
    class Loan;

    Lane(rpc::Environment& home, size_t number, std::unique_ptr<Engine> engine);
    void send(Visit& visit);
    void heed_cancellations();
    void queue_warning(const std::string& line);
    void tell_warnings();

    rpc::Environment& home_;
    const size_t number_;
    const std::unique_ptr<Engine> engine_;

    alignas(io::cache_line) size_t tasks_running_ = 0;
    io::List<Loan, Lane> loans_;

    alignas(io::cache_line) rpc::Environment environment_;
    io::List<Visit> visits_;
    io::Signal cancellations_;

    std::mutex warnings_mutex_;
    std::vector<std::string> warnings_;
    io::Signal has_warnings_;
};

template <class T>
io::Task<T> Lane::run(io::Task<T> task) {
    io::Cancellation* cancellation = co_await io::CurrentCancellation();
    VisitOf<T> visit(*this, cancellation, task);
    send(visit);
    co_await visit.homecoming;
    co_return std::move(*visit.result);
}

using Lanes = std::vector<std::unique_ptr<Lane>>;

// One for each thread but the first. They must end before `home` does, and after every mount that uses them.
Result<Lanes> start_lanes(rpc::Environment& home, size_t threads);

} // namespace nfsrdma
