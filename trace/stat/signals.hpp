// Lets a command that runs until it is stopped finish its output first.
#pragma once

#include <chrono>
#include <optional>

namespace nfsrdma::trace {

using Time = std::chrono::steady_clock::time_point;

// From now on SIGINT, SIGTERM, SIGHUP and SIGPIPE only make is_interrupted() true.
void catch_signals();
bool is_interrupted();
// Whether a signal came, or `seconds` have passed since `start`.
bool is_time_to_stop(Time start, std::optional<double> seconds);
// A signal cuts it short.
void sleep_until(Time end);
Time after(Time start, double seconds);

} // namespace nfsrdma::trace
