// The signals that end a mount, which the daemon and its supervisor both read from a descriptor.
#pragma once

#include <sys/signalfd.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "rpc/io/descriptor.hpp"

namespace nfsrdma::fuse {

inline constexpr std::array ending_signals{SIGTERM, SIGINT, SIGHUP};

inline bool is_ending_signal(int number) {
    return std::ranges::count(ending_signals, number) > 0;
}

// Blocks those and the `others` in this thread.
inline Result<io::Descriptor> catch_ending_signals(std::initializer_list<int> others = {},
                                                   sigset_t* former_mask = nullptr) {
    sigset_t caught;
    sigemptyset(&caught);
    for (const int number : ending_signals) sigaddset(&caught, number);
    for (const int number : others) sigaddset(&caught, number);
    pthread_sigmask(SIG_BLOCK, &caught, former_mask);
    return io::Descriptor::adopt(signalfd(-1, &caught, SFD_CLOEXEC | SFD_NONBLOCK), "signalfd");
}

} // namespace nfsrdma::fuse
