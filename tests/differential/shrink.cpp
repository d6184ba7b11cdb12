#include "tests/differential/shrink.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>

namespace nfsrdma::differential {
namespace {

// How many calls it takes for the difference to show, if it does.
std::optional<size_t> calls_needed(Sides& sides, const Setting& setting, const std::vector<Call>& calls,
                                   const std::string& signature, bool tells) {
    Trial trial(sides, setting, tells);
    for (const Call& call : calls) trial.make(call);
    for (const Difference& found : trial.finish().differences) {
        if (found.signature() == signature) return std::min(found.calls_made, calls.size());
    }
    return std::nullopt;
}

} // namespace

void shrink(Sides& sides, const Record& record, const Difference& difference, unsigned seconds) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(seconds);
    const std::string signature = difference.signature();
    std::vector<Call> calls = record.calls;
    calls.resize(difference.calls_made);
    const auto try_without = [&](const std::function<bool(size_t)>& is_dropped) {
        std::vector<Call> fewer;
        for (size_t i = 0; i < calls.size(); ++i) {
            if (i + 1 == calls.size() || !is_dropped(i)) fewer.push_back(calls[i]);
        }
        if (fewer.size() == calls.size() || std::chrono::steady_clock::now() > deadline) return false;
        const std::optional<size_t> needed = calls_needed(sides, record.setting, fewer, signature, false);
        if (!needed) return false;
        fewer.resize(*needed);
        calls = std::move(fewer);
        return true;
    };

    // The likeliest cuts come first, since each try is slow.
    try_without([&](size_t i) { return !record.successes[i] || calls[i].effect == Effect::none; });
    try_without([&](size_t i) { return calls[i].effect != Effect::tree && calls[i].kind != "open"; });
    for (size_t run = calls.size() / 2; run > 0; run /= 2) {
        for (size_t end = calls.size(); end > 0; end = std::min(end - std::min(end, run), calls.size()))
            try_without([=](size_t i) { return i < end && i + run >= end; });
    }
    if (!calls_needed(sides, record.setting, calls, signature, true))
        fmt::print("    It did not show this time.\n");
}

} // namespace nfsrdma::differential
