// A program that makes one operation after another, and cancels some of them.
#pragma once

#include "rpc/io/cancellation.hpp"
#include "tests/simulation/stack.hpp"

namespace nfsrdma::simulation {

class Worker : io::NonMovable {
public:
    explicit Worker(Stack& stack) : stack_(stack), world_(stack.world), dice_(stack.world.dice) {}
    virtual ~Worker() = default;

    void start(size_t operations, size_t percent_cancelled) {
        operations_left_ = operations;
        percent_cancelled_ = percent_cancelled;
        go_on();
    }
    bool is_idle() const { return operations_left_ == 0 && running_.empty(); }
    std::string_view running() const { return running_; }

protected:
    enum class Patience : uint8_t { may_give_up, waits };

    virtual void operate() = 0;

    bool is_soft() const { return stack_.setup.options.retry.soft_error.has_value(); }

    // `check` gets the outcome, and whether it is a failure that the worker's own impatience explains.
    template <class T, class Check>
    void launch(std::string_view name, Patience patience, io::Task<T> task, Check check) {
        world_.note(name);
        running_ = name;
        const auto attempt = begin_attempt(patience);
        io::start(std::move(task).under(&attempt->cancellation), [this, attempt, check](Result<T> outcome) {
            const bool gave_up = end_attempt(*attempt, outcome ? 0 : outcome.error().code());
            check(outcome, gave_up);
            running_ = {};
            go_on();
        });
    }

    template <class T>
    void require_success(const Result<T>& outcome, bool gave_up) const {
        if (!outcome && !gave_up)
            require(false, fmt::format("one of the {} failed: ", running_), outcome.error().message());
    }

    Stack& stack_;
    World& world_;
    Dice& dice_;

private:
    struct Attempt {
        Attempt(io::Loop& loop, io::TimePoint due) : deadline(due), cancellation(loop, due) {}
        io::TimePoint deadline;
        io::Cancellation cancellation;
        bool has_ended = false;
    };

    std::shared_ptr<Attempt> begin_attempt(Patience patience) {
        const bool gives_up = patience == Patience::may_give_up && dice_.percent(percent_cancelled_);
        const bool has_deadline = gives_up && dice_.percent(50);
        const io::Duration delay = world_.up_to(dice_.pick<io::Duration>({50us, 500us, 20ms, 2s}));
        auto attempt = std::make_shared<Attempt>(world_.environment.loop,
                                                 has_deadline ? world_.now() + delay : io::never);
        if (gives_up && (!has_deadline || dice_.percent(30)))
            world_.after(world_.up_to(delay), [attempt] { attempt->cancellation.cancel(); });
        return attempt;
    }

    bool end_attempt(Attempt& attempt, int code) {
        require(!std::exchange(attempt.has_ended, true), "an operation completed twice");
        world_.note("operations completed", static_cast<uint64_t>(code));
        require(world_.now() - 1s <= attempt.deadline, "a deadline was overrun by one of the ", running_);
        if (attempt.cancellation.is_requested() && code == attempt.cancellation.reason().code()) {
            world_.note(code == ECANCELED ? "operations cancelled" : "operations past their deadline");
            return true;
        }
        const bool timed_out = code == stack_.setup.options.retry.soft_error;
        if (timed_out) world_.note("operations timed out by a soft mount");
        return timed_out;
    }

    // Now and then it rests for long enough that the client commits by itself.
    void go_on() {
        if (operations_left_ == 0) return;
        world_.after(world_.up_to(dice_.percent(2) ? io::Duration(5s) : 50us), [this] {
            --operations_left_;
            operate();
        });
    }

    size_t operations_left_ = 0;
    size_t percent_cancelled_ = 0;
    std::string_view running_;
};

} // namespace nfsrdma::simulation
