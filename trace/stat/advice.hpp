// What to change, given where the time of a client's calls went.
#pragma once

#include <optional>

#include "trace/sample.hpp"

namespace nfsrdma::trace {

// In the order of a call's life.
enum class Cause : uint8_t { slots, connection, credits, buffers, keys, registration, wire, copying, client };

struct Evidence {
    uint64_t calls = 0;
    uint64_t calls_fenced_by_client = 0;
    uint64_t registration_failures = 0;
    std::optional<Sample> counters; // a recording has none
};

std::string advice_on(Cause cause, const Evidence& evidence);
std::string advice_with_no_calls(const Evidence& evidence);

} // namespace nfsrdma::trace
