// Tells a forked child from the process that made an object.
#pragma once

#include <pthread.h>

#include <atomic>

namespace nfsrdma::base {

// Rises in each forked child, where it is cheaper to read than the pid.
inline unsigned process_generation() {
    static std::atomic<unsigned> generation = 0;
    [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++generation; });
    return generation;
}

} // namespace nfsrdma::base
