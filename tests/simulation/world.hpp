// Simulated time: the client's loop, and the events of everything around it.
#pragma once

#include <fmt/core.h>

#include <map>

#include "rpc/environment.hpp"
#include "rpc/io/task.hpp"
#include "tests/simulation/dice.hpp"

namespace nfsrdma::simulation {

using namespace std::chrono_literals;

// Chances, in percent. With all of them zero, everything is prompt and well behaved.
struct Weather {
    size_t late = 0;        // a completion, a message or an RDMA operation
    size_t slow = 0;        // the server takes seconds
    size_t busy = 0;        // it says to try later
    size_t partial = 0;     // it reads or writes less than was asked
    size_t new_credits = 0; // it changes its grant
    size_t stray = 0;       // it uses a chunk again after its reply
    size_t map_failure = 0;
    size_t stranded = 0; // a call's connection ends once it has arrived, and it runs late
};

// One serves many runs, since an Environment is dear. Nothing in a run depends on those before it.
class World : io::NonMovable {
    struct Clock final : io::Clock {
        io::TimePoint now() const override { return time; }
        io::TimePoint time{1h};
    };
    std::shared_ptr<Clock> clock_ = std::make_shared<Clock>();
    std::unique_ptr<io::Loop> loop_ = std::move(io::Loop::create(clock_).value());

public:
    void begin(uint64_t seed) {
        dice = Dice(seed);
        environment.random.seed(seed);
        weather = {};
        is_honest = true;
        digest = 0;
        start_ = now();
    }
    void end() {
        events_.clear();
        before_event = nullptr;
    }

    io::TimePoint now() const { return clock_->time; }
    // Events of one instant run in the order in which they were made.
    void at(io::TimePoint time, std::function<void()> event) { events_.emplace(time, std::move(event)); }
    void after(io::Duration delay, std::function<void()> event) { at(now() + delay, std::move(event)); }

    io::Duration up_to(io::Duration most) {
        return io::Duration(dice.below(static_cast<size_t>(most.count())) + 1);
    }
    io::Duration latency() { return up_to(dice.percent(weather.late) ? io::Duration(5ms) : 20us); }

    // False if `patience` ran out first.
    bool run_until(const std::function<bool()>& is_done, io::Duration patience) {
        const io::TimePoint limit = now() + patience;
        io::Duration stride = shortest_stride;
        for (size_t turn = 0; turn < max_turns && now() < limit; ++turn) {
            loop_->turn_without_waiting();
            if (is_done()) return true;
            // The loop does not tell when its next timer is due, so idle time passes in growing strides.
            const io::TimePoint next = events_.empty() ? io::never : events_.begin()->first;
            if (next > now() + stride) {
                clock_->time += stride;
                stride = std::min(stride * 4, longest_stride);
            } else {
                run_events_through(std::max(next, now()) + up_to(shortest_stride));
                stride = shortest_stride;
            }
        }
        return false;
    }

    template <class T>
    Result<T> finish(io::Task<T> task) {
        std::optional<Result<T>> outcome;
        io::start(std::move(task), [&outcome](Result<T> result) { outcome.emplace(std::move(result)); });
        require(run_until([&outcome] { return outcome.has_value(); }, 1h), "a task hangs");
        return std::move(*outcome);
    }

    // `what` must be a literal.
    void note(std::string_view what, uint64_t first = 0, uint64_t second = 0) {
        ++totals[what];
        const auto elapsed = static_cast<uint64_t>((now() - start_).count());
        for (const uint64_t word : {elapsed, uint64_t{what.size()}, first, second})
            digest = Dice(digest ^ word).next();
        if (narrates)
            fmt::print("{:12.6f} {} {} {}\n", static_cast<double>(elapsed) / 1e9, what, first, second);
    }

    // For what the client owes only to a server that keeps to the protocol.
    void require_if_honest(bool holds, std::string_view otherwise, std::string_view detail = "") const {
        require(holds || !is_honest, otherwise, detail);
    }

    rpc::Environment environment{*loop_};
    Dice dice;
    Weather weather;
    bool is_honest = true;
    bool narrates = false;
    std::function<void()> before_event;
    // Of everything noted in this run.
    uint64_t digest = 0;
    std::map<std::string_view, uint64_t> totals;

private:
    static constexpr io::Duration shortest_stride = 30us;
    static constexpr io::Duration longest_stride = 100ms;
    static constexpr size_t max_turns = 5'000'000;
    static constexpr size_t max_events_per_turn = 64;

    void run_events_through(io::TimePoint end) {
        for (size_t count = 0; count < max_events_per_turn; ++count) {
            if (events_.empty() || events_.begin()->first > end) return;
            const auto event = events_.extract(events_.begin());
            clock_->time = std::max(now(), event.key());
            if (before_event) before_event();
            event.mapped()();
        }
    }

    io::TimePoint start_;
    std::multimap<io::TimePoint, std::function<void()>> events_;
};

} // namespace nfsrdma::simulation
