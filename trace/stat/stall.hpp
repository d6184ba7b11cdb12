// What has not ended when `why` stops watching, and so has left no event.
#pragma once

#include "trace/stat/evidence.hpp"

namespace nfsrdma::trace {

struct Stall {
    Cause cause = Cause::connection;
    uint64_t calls = 0;
    uint64_t requests = 0;
    uint64_t longest_ns = 0; // 0 if that is not known
    // Whether it outweighs all that did end.
    bool is_bottleneck = false;
    std::string description; // with its remedy
};

std::optional<Stall> stall_in(const Evidence& evidence);

} // namespace nfsrdma::trace
