// Measures small reads with every event on, beside the same client with none.
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

#include "tests/bench/load.hpp"
#include "trace/reader.hpp"
#include "trace/registry.hpp"

namespace nfsrdma::bench {
namespace {

double rate_of(Target& target, const Workload& work, Seconds length) {
    const auto start = std::chrono::steady_clock::now();
    const auto transfers = static_cast<double>(drive(target, work, length));
    return transfers / Seconds(std::chrono::steady_clock::now() - start).count();
}

double median(std::vector<double> values) {
    std::ranges::sort(values);
    return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

std::unique_ptr<trace::Reader> own_ring() {
    for (const std::string& path : trace::ring_files()) {
        auto ring = std::make_unique<trace::Reader>(path);
        if (ring->pid() == static_cast<uint32_t>(getpid())) return ring;
    }
    throw std::runtime_error("this client has no ring");
}

// A reader switches the events on and reads none, so that this is the client's cost alone.
double drive_traced(Target& target, const Workload& work, Seconds length) {
    const auto reader = own_ring();
    for (size_t event = 0; event < reader->schema().size(); ++event) reader->enable(event);
    return rate_of(target, work, length);
}

void run(const std::string& url, size_t rounds, Seconds length) {
    const auto target = open_with_library(url, "bench");
    const Workload filling{.is_write = true, .size = mib};
    drive(*target, filling, {}, filling.file_size);
    fmt::print("| Calls a second | Events off | All on | Ratio (range) |\n|---|---|---|---|\n");
    for (const Workload& work : {Workload{.depth = 1}, Workload{.depth = 32}}) {
        std::vector<double> off;
        std::vector<double> on;
        for (size_t round = 0; round < rounds; ++round) {
            if (round % 2 == 0) off.push_back(rate_of(*target, work, length));
            on.push_back(drive_traced(*target, work, length));
            if (round % 2 != 0) off.push_back(rate_of(*target, work, length));
        }
        std::vector<double> ratios(rounds);
        std::ranges::transform(on, off, ratios.begin(), std::divides());
        fmt::print("| 4 KiB read, depth {} | {:.0f} | {:.0f} | {:.2f} ({:.2f} to {:.2f}) |\n", work.depth,
                   median(off), median(on), median(ratios), std::ranges::min(ratios),
                   std::ranges::max(ratios));
    }
}

} // namespace
} // namespace nfsrdma::bench

int main(int argc, char** argv) {
    try {
        if (argc != 4 || std::stoul(argv[2]) == 0) throw std::runtime_error("usage: URL ROUNDS SECONDS");
        nfsrdma::bench::run(argv[1], std::stoul(argv[2]), nfsrdma::bench::Seconds(std::stod(argv[3])));
        return 0;
    } catch (const std::exception& error) {
        (void)std::fprintf(stderr, "nfsrdma-bench-tracing: %s\n", error.what());
        return 1;
    }
}
