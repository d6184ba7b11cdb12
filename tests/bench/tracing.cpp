// Measures small reads with every event on, beside the same client with none.
#include <fmt/core.h>
#include <unistd.h>

#include <array>

#include "tests/bench/load.hpp"
#include "trace/reader.hpp"
#include "trace/registry.hpp"

namespace nfsrdma::bench {
namespace {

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
    return drive(target, work, length);
}

void run(const std::string& url, size_t rounds, Seconds length) {
    const auto target = open_with_library(url, "bench");
    drive(*target, large_writes, {}, file_size);
    fmt::print("| Calls a second | Events off | All on | Ratio (range) |\n|---|---|---|---|\n");
    for (const Workload& work : {lone_small_reads, deep_small_reads}) {
        std::vector<double> off;
        std::vector<double> on;
        for (size_t round = 0; round < rounds; ++round) {
            if (round % 2 == 0) off.push_back(drive(*target, work, length));
            on.push_back(drive_traced(*target, work, length));
            if (round % 2 != 0) off.push_back(drive(*target, work, length));
        }
        fmt::print("| {} | {:.0f} | {} |\n", work.name, median(off), compared(on, off));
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
