#include "rpc/io/coalescer.hpp"

#include <sys/timerfd.h>

namespace nfsrdma::io {
namespace {

using namespace std::chrono_literals;

constexpr size_t least_unanswered = 12;
// Beside the copying of more, a wake-up costs little.
constexpr uint64_t most_bytes = uint64_t{256} << 10;
// A timer that is faster than this costs more than it saves.
constexpr Duration shortest_interval = 40us;
constexpr unsigned small_yields_to_start = 32;
constexpr unsigned idle_ticks_to_stop = 4;

} // namespace

void Coalescer::note(const Yield& yield) {
    const bool is_deep = yield.unanswered >= least_unanswered && yield.bytes <= most_bytes;
    if (!is_active()) {
        streak_ = is_deep && yield.answered <= yield.unanswered / 5 ? streak_ + 1 : 0;
        if (streak_ == small_yields_to_start) start();
        return;
    }
    streak_ = yield.bytes > 0 ? 0 : streak_ + 1;
    const bool is_too_much = yield.answered * 3 > yield.unanswered;
    const Duration next = std::min(is_too_much ? interval_ * 7 / 8 : interval_ * 17 / 16, longest_);
    if (!is_deep || streak_ == idle_ticks_to_stop || next < shortest_interval) return stop();
    set_interval(next);
}

// Without a timer, the socket is simply read at each arrival.
void Coalescer::start() {
    streak_ = 0;
    if (longest_ < shortest_interval) return;
    if (!timer_) {
        Descriptor timer(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
        if (!timer || !watch_.start(timer.get(), EPOLLIN)) return;
        timer_ = std::move(timer);
    }
    stream_.report_arrivals(false);
    set_interval(std::max(longest_ / 2, shortest_interval));
}

void Coalescer::stop() {
    streak_ = 0;
    if (!is_active()) return;
    set_interval({});
    stream_.report_arrivals(true);
}

// Setting the timer also ends its readiness, so it is never read.
void Coalescer::set_interval(Duration interval) {
    interval_ = interval;
    const itimerspec once{.it_interval = {}, .it_value = {0, interval.count()}};
    timerfd_settime(timer_.get(), 0, &once, nullptr);
}

void Coalescer::on_tick() {
    if (is_active()) read_();
}

} // namespace nfsrdma::io
