// The load generator, and how its rates are compared.
#pragma once

#include <chrono>

#include "tests/bench/targets.hpp"

namespace nfsrdma::bench {

using Seconds = std::chrono::duration<double>;

inline constexpr size_t kib = 1024;
inline constexpr size_t mib = kib * kib;
inline constexpr uint64_t file_size = 128 * mib;

struct Workload {
    const char* name;
    bool is_write;
    size_t size;
    size_t depth;
};

inline constexpr Workload large_writes{"1 MiB write, depth 8", true, mib, 8};
inline constexpr Workload large_reads{"1 MiB read, depth 8", false, mib, 8};
inline constexpr Workload lone_small_reads{"4 KiB read, depth 1", false, 4 * kib, 1};
inline constexpr Workload deep_small_reads{"4 KiB read, depth 32", false, 4 * kib, 32};

// Keeps the queue full until both limits are passed, and gives transfers a second.
double drive(Target& target, const Workload& work, Seconds least_time, uint64_t least_bytes = 0);

double median(std::vector<double> values);
// Two cells of a table: our median rate, and the ratio with its range.
std::string compared(const std::vector<double>& ours, const std::vector<double>& peers);

} // namespace nfsrdma::bench
