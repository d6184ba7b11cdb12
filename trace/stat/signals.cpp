#include "trace/stat/signals.hpp"

#include <poll.h>

#include <algorithm>
#include <csignal>

namespace nfsrdma::trace {
namespace {

using namespace std::chrono;

volatile std::sig_atomic_t interrupted = 0;

} // namespace

void catch_signals() {
    for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGPIPE})
        (void)std::signal(signal, [](int) { interrupted = 1; });
}

bool is_interrupted() {
    return interrupted != 0;
}

bool is_time_to_stop(Time start, std::optional<double> seconds) {
    return is_interrupted() || (seconds && duration<double>(steady_clock::now() - start).count() >= *seconds);
}

// In slices, since a signal may come between the test and the sleep.
void sleep_until(Time end) {
    for (Time now = steady_clock::now(); now < end && !is_interrupted(); now = steady_clock::now())
        poll(nullptr, 0, static_cast<int>(std::min(ceil<milliseconds>(end - now), 250ms).count()));
}

Time after(Time start, double seconds) {
    return start + duration_cast<nanoseconds>(duration<double>(seconds));
}

} // namespace nfsrdma::trace
