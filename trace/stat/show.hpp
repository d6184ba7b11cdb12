// The command `show`: reports of a client's counters, once or at intervals.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace nfsrdma::trace {

enum class Style : uint8_t { text, json, prometheus };

struct Repetition {
    std::optional<double> seconds;
    std::optional<uint32_t> count;
};

void show(const std::string& target, const Repetition& repetition, Style style);

} // namespace nfsrdma::trace
