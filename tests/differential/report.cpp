#include "tests/differential/report.hpp"

#include <fmt/core.h>

#include "tests/differential/known.hpp"

namespace nfsrdma::differential {

void Report::add(uint64_t seed, const Record& record) {
    ++episodes_;
    calls_ += record.calls.size();
    for (size_t i = 0; i < record.calls.size(); ++i) {
        Tally& tally = kinds_[record.calls[i].kind];
        ++tally.made;
        if (record.successes[i]) ++tally.succeeded;
    }
    for (const Difference& difference : record.differences) {
        if (const std::optional<std::string_view> reason = reason_for(difference)) {
            ++known_[*reason];
            continue;
        }
        Group& group = faults_[difference.signature()];
        if (++group.count == 1 || difference.calls_made < group.example.calls_made)
            group = {group.count, seed, difference, record, group.first_seeds};
        if (group.first_seeds.size() < 6) group.first_seeds.insert(seed);
    }
}

void Report::print(double seconds) const {
    size_t succeeded = 0;
    for (const auto& [kind, tally] : kinds_) {
        fmt::print("{:<20} {:7} made {:7} succeeded\n", kind, tally.made, tally.succeeded);
        succeeded += tally.succeeded;
    }
    for (const auto& [reason, count] : known_) fmt::print("known, {} times: {}\n", count, reason);
    for (const auto& [signature, group] : faults_) {
        const Difference& example = group.example;
        std::string seeds;
        for (const uint64_t seed : group.first_seeds) seeds += fmt::format(" {}", seed);
        fmt::print(
            "\n{} ({} times, first in{})\n    seed {}, call {}: {} {}\n    ours:     {}\n    kernel's: {}\n",
            signature, group.count, seeds, group.seed, example.calls_made, example.call,
            example.mismatch.detail, example.ours.text(), example.kernels.text());
    }
    fmt::print("\n{} calls, {} succeeded, {} episodes, {:.0f} calls a second, {} kinds of difference\n",
               calls_, succeeded, episodes_, static_cast<double>(calls_) / seconds, faults_.size());
}

} // namespace nfsrdma::differential
