#include "trace/clock.hpp"

#include <chrono>
#include <fstream>

namespace nfsrdma::trace {
namespace {

constexpr uint64_t window_ns = 100'000;
// Long enough that being preempted inside a reading hardly matters, and too short to hold a suspend.
constexpr uint64_t shortest_baseline_ns = 50'000'000;
constexpr uint64_t longest_baseline_ns = 2'000'000'000;

bool kernel_uses_the_counter() {
    std::string source;
    std::ifstream("/sys/devices/system/clocksource/clocksource0/current_clocksource") >> source;
    return source == "tsc" || source == "kvm-clock";
}

} // namespace

Clock::Clock() : has_counter_(kernel_uses_the_counter()) {}

uint64_t Clock::read() {
    anchor_.time = static_cast<uint64_t>(std::chrono::steady_clock::now().time_since_epoch().count());
    anchor_.ticks = ticks();
    const uint64_t baseline = anchor_.time - baseline_.time;
    if (!has_counter_ || baseline < shortest_baseline_ns) return anchor_.time;
    if (baseline <= longest_baseline_ns && anchor_.ticks > baseline_.ticks) {
        scale_ = (baseline << scale_bits) / (anchor_.ticks - baseline_.ticks);
        window_ = scale_ > 0 ? (window_ns << scale_bits) / scale_ : 0;
    }
    baseline_ = anchor_;
    return anchor_.time;
}

} // namespace nfsrdma::trace
