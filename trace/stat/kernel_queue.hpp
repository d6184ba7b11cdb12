// The time that a mount's requests spend in the kernel, on their way to the daemon and back.
#pragma once

#include "trace/reader.hpp"
#include "trace/stat/signals.hpp"

namespace nfsrdma::trace {

// FUSE puts no time on a request, but fusectl tells how many are unfinished. Those that the daemon does not
// have are in the kernel, and their number, summed over time, is their time (Little's law).
class KernelQueue {
public:
    explicit KernelQueue(const Reader& client);

    // False for a program's client, and where fusectl is not mounted.
    bool is_visible() const { return !file_.empty(); }
    void sample();
    uint64_t length() const { return length_; }
    uint64_t nanoseconds() const { return nanoseconds_; }

private:
    const Counter& in_daemon_;
    std::string file_;
    Time sampled_ = std::chrono::steady_clock::now();
    uint64_t length_ = 0;
    uint64_t nanoseconds_ = 0;
};

} // namespace nfsrdma::trace
