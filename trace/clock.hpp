// CLOCK_MONOTONIC, for less than the system's own reading of it, which alone costs more than an event may.
#pragma once

#include <cstdint>

namespace nfsrdma::trace {

// Between real readings, at most 100 µs apart, it follows the processor's counter. It does so only
// where the kernel trusts that counter across cores. It never goes back.
class Clock {
public:
    Clock();

    uint64_t now() {
        const uint64_t elapsed = ticks() - anchor_.ticks;
        const uint64_t time = elapsed < window_ ? anchor_.time + (elapsed * scale_ >> scale_bits) : read();
        if (time > latest_) latest_ = time;
        return latest_;
    }

private:
    static constexpr unsigned scale_bits = 24;
    struct Reading {
        uint64_t time = 0;
        uint64_t ticks = 0;
    };

    static uint64_t ticks() {
#ifdef __x86_64__
        return __builtin_ia32_rdtsc();
#else
        return 0;
#endif
    }
    uint64_t read();

    bool has_counter_;
    Reading anchor_;
    Reading baseline_;
    uint64_t scale_ = 0;  // nanoseconds a tick
    uint64_t window_ = 0; // in ticks; 0 until the scale is known
    uint64_t latest_ = 0;
};

} // namespace nfsrdma::trace
