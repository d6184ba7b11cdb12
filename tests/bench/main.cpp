// Measures the library and the mount beside the kernel's client, in alternating runs on one file.
#include <fmt/core.h>

#include <array>

#include "tests/bench/load.hpp"

namespace nfsrdma::bench {
namespace {

void run(const std::string& url, const std::string& kernel_mount, const std::string& our_mount, size_t rounds,
         Seconds length) {
    const std::array targets{open_on_mount(kernel_mount + "/bench"), open_with_library(url, "bench"),
                             open_on_mount(our_mount + "/bench")};
    for (const auto& target : targets) drive(*target, large_writes, {}, file_size);

    fmt::print(
        "| Calls a second | Kernel | Library | Ratio (range) | Mount | Ratio (range) "
        "|\n|---|---|---|---|---|---|\n");
    for (const Workload& work : {large_writes, large_reads, lone_small_reads, deep_small_reads}) {
        std::array<std::vector<double>, targets.size()> rates;
        for (size_t round = 0; round < rounds; ++round) {
            for (size_t turn = 0; turn < targets.size(); ++turn) {
                const size_t index = (round + turn) % targets.size();
                rates.at(index).push_back(drive(*targets.at(index), work, length));
            }
        }
        fmt::print("| {} | {:.0f} | {} | {} |\n", work.name, median(rates[0]), compared(rates[1], rates[0]),
                   compared(rates[2], rates[0]));
        (void)std::fflush(stdout);
    }
}

} // namespace
} // namespace nfsrdma::bench

int main(int argc, char** argv) {
    try {
        if (argc != 6 || std::stoul(argv[4]) == 0)
            throw std::runtime_error("usage: URL KERNEL_MOUNT OUR_MOUNT ROUNDS SECONDS");
        nfsrdma::bench::run(argv[1], argv[2], argv[3], std::stoul(argv[4]),
                            nfsrdma::bench::Seconds(std::stod(argv[5])));
        return 0;
    } catch (const std::exception& error) {
        (void)std::fprintf(stderr, "nfsrdma-bench: %s\n", error.what());
        return 1;
    }
}
