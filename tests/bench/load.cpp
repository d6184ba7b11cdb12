#include "tests/bench/load.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace nfsrdma::bench {

double drive(Target& target, const Workload& work, Seconds least_time, uint64_t least_bytes) {
    const auto start = std::chrono::steady_clock::now();
    const auto elapsed = [start] { return Seconds(std::chrono::steady_clock::now() - start); };
    uint64_t started = 0;
    uint64_t ended = 0;
    std::vector<Transfer> batch;
    const auto add = [&](size_t slot) {
        batch.push_back({work.is_write, slot, work.size, started++ * work.size % file_size});
    };
    for (size_t slot = 0; slot < work.depth; ++slot) add(slot);
    while (ended < started) {
        if (!batch.empty()) target.submit(batch);
        batch.clear();
        for (const size_t slot : target.reap()) {
            ++ended;
            if (started * work.size < least_bytes || elapsed() < least_time) add(slot);
        }
    }
    return static_cast<double>(ended) / elapsed().count();
}

double median(std::vector<double> values) {
    std::ranges::sort(values);
    return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

// Each ratio compares runs of the same round, which cancels most of a drift in the machine's speed.
std::string compared(const std::vector<double>& ours, const std::vector<double>& peers) {
    std::vector<double> ratios(ours.size());
    std::ranges::transform(ours, peers, ratios.begin(), std::divides());
    return fmt::format("{:.0f} | {:.2f} ({:.2f} to {:.2f})", median(ours), median(ratios),
                       std::ranges::min(ratios), std::ranges::max(ratios));
}

} // namespace nfsrdma::bench
