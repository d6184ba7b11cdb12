// The load generator.
#pragma once

#include <chrono>
#include <functional>
#include <vector>

#include "tests/bench/targets.hpp"

namespace nfsrdma::bench {

using Seconds = std::chrono::duration<double>;

inline constexpr size_t kib = 1024;
inline constexpr size_t mib = kib * kib;

// Sequential, and from the start again at the end of the file.
struct Workload {
    bool is_write = false;
    size_t size = 4 * kib;
    size_t depth = 1;
    uint64_t file_size = 64 * mib;
};

// Keeps the queue full until both limits are passed, and gives the number of transfers. Writes are synced
// each time that they reach the end of the file, and at last.
uint64_t drive(Target& target, const Workload& work, Seconds least_time, uint64_t least_bytes = 0);

// Threads that each make blocking reads of one open file, into registered memory. When called, they run for
// that long, and it gives the number of reads.
std::function<uint64_t(Seconds)> blocking_readers(const std::string& url, const Workload& work,
                                                  size_t threads);

// `size` bytes of each file: those at `offset`, or with 0 all that it has.
struct Files {
    std::vector<std::string> paths;
    size_t size = 0;
    uint64_t offset = 0;
};

// Both check that they get that many. They are ready when they return, and do the work when called.
std::function<void()> library_file_reader(const std::string& url, const Files& files);
std::function<void()> threaded_file_reader(const std::string& mount, const Files& files, size_t threads);

} // namespace nfsrdma::bench
