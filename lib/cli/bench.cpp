// bench: reads and writes a scratch file for a while, and says how fast that went.
#include <fcntl.h>

#include <array>
#include <cmath>
#include <cstring>
#include <random>

#include "lib/cli/commands.hpp"
#include "lib/cli/json.hpp"
#include "lib/cli/pipeline.hpp"
#include "lib/cli/servers.hpp"
#include "lib/cli/temporary.hpp"

namespace nfsrdma::cli {
namespace {

using Clock = Pipeline::Clock;

constexpr uint64_t most_memory = uint64_t{1} << 30;
constexpr size_t filling_block_size = size_t{1} << 20;
constexpr size_t filling_depth = 8;
constexpr double longest_seconds = 86400;

// Each bucket is 1.1% wider than the one before.
class Latencies {
public:
    void add(Clock::duration took) {
        const double nanoseconds = std::max(1.0, std::chrono::duration<double, std::nano>(took).count());
        ++buckets_[static_cast<size_t>(std::log2(nanoseconds) * per_doubling)];
        ++count;
        longest_us = std::max(longest_us, nanoseconds / 1000);
    }

    double percentile_us(double share) const {
        const auto rank = static_cast<uint64_t>(std::ceil(share * static_cast<double>(count)));
        size_t bucket = 0;
        for (uint64_t seen = 0; seen < rank; ++bucket) seen += buckets_[bucket];
        return std::min(longest_us, std::exp2(static_cast<double>(bucket) / per_doubling) / 1000);
    }

    uint64_t count = 0;
    double longest_us = 0;

private:
    static constexpr size_t per_doubling = 64;
    std::array<uint64_t, 64 * per_doubling> buckets_{};
};

double processor_seconds() {
    timespec time{};
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
    return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
}

struct Measurement {
    Latencies latencies;
    double seconds = 0;
    double processor_share = 0;
};

class Benchmark {
public:
    Benchmark(const Request& request, const Found& folder)
        : request_(request),
          remote_(*folder.remote),
          scratch_(folder.place()),
          file_(remote_, scratch_.place().path, O_RDWR | O_CREAT | O_EXCL, S_IRUSR | S_IWUSR) {}

    // A hole would read faster than any data, and a write that allocates is slower than one that does not.
    void fill() {
        const size_t block_size = std::min<uint64_t>(filling_block_size, request_.file_size);
        Pipeline pipeline(remote_, file_, filling_depth, block_size);
        uint64_t next = 0;
        for (auto idle = with_noise(pipeline, block_size);; idle = pipeline.wait()) {
            for (Pipeline::Slot* slot : idle) {
                if (next < request_.file_size)
                    pipeline.write(*slot, std::min(next, request_.file_size - block_size));
                next += block_size;
            }
            if (pipeline.is_idle()) return;
        }
    }

    // The operations in flight when the time is up are waited for, and count.
    Measurement measure(bool writes) {
        Pipeline pipeline(remote_, file_, request_.depth, request_.block_size);
        std::vector<Pipeline::Slot*> idle = with_noise(pipeline, request_.block_size);
        const uint64_t blocks = request_.file_size / request_.block_size;
        uint64_t next = 0;
        Measurement result;
        const double processor_before = processor_seconds();
        const Clock::time_point start = Clock::now();
        do {
            if (result.seconds < request_.seconds) {
                const Batch batch = check_plainly(remote_.client().begin_batch());
                for (Pipeline::Slot* slot : idle) {
                    const uint64_t offset =
                        (request_.random ? random_() : next++) % blocks * request_.block_size;
                    writes ? pipeline.write(*slot, offset) : pipeline.read(*slot, offset);
                }
            }
            idle = pipeline.wait();
            for (const Pipeline::Slot* slot : idle) {
                if (static_cast<uint64_t>(slot->count) != request_.block_size)
                    throw Failure(EIO, "read", scratch_.place().describe(), "it has been cut short");
                result.latencies.add(slot->took);
            }
            result.seconds = std::chrono::duration<double>(Clock::now() - start).count();
        } while (result.seconds < request_.seconds || !pipeline.is_idle());
        result.processor_share = (processor_seconds() - processor_before) / result.seconds;
        return result;
    }

private:
    // So that a server cannot compress it.
    std::vector<Pipeline::Slot*> with_noise(Pipeline& pipeline, size_t block_size) {
        std::vector<Pipeline::Slot*> all;
        for (Pipeline::Slot& slot : pipeline.slots) {
            for (size_t at = 0; at < block_size; at += sizeof(uint64_t)) {
                const uint64_t word = random_();
                std::memcpy(slot.memory.get() + at, &word, std::min(sizeof word, block_size - at));
            }
            all.push_back(&slot);
        }
        return all;
    }

    const Request& request_;
    Remote& remote_;
    Temporary scratch_;
    RemoteFile file_;
    std::mt19937_64 random_{std::random_device()()};
};

void report(const Request& request, const Remote& remote, const char* operation, const Measurement& result) {
    const Latencies& latencies = result.latencies;
    const double iops = static_cast<double>(latencies.count) / result.seconds;
    const double bytes_per_second = iops * static_cast<double>(request.block_size);
    if (request.json) {
        print_json({{"operation", operation},
                    {"pattern", request.random ? "random" : "sequential"},
                    {"vers", remote.setting("vers")},
                    {"proto", remote.setting("proto")},
                    {"provider", remote.setting("provider")},
                    {"block_size", request.block_size},
                    {"depth", uint64_t{request.depth}},
                    {"size", request.file_size},
                    {"seconds", result.seconds},
                    {"operations", latencies.count},
                    {"bytes_per_second", bytes_per_second},
                    {"iops", iops},
                    {"p50_us", latencies.percentile_us(0.5)},
                    {"p99_us", latencies.percentile_us(0.99)},
                    {"p999_us", latencies.percentile_us(0.999)},
                    {"max_us", latencies.longest_us},
                    {"cpu_percent", 100 * result.processor_share}});
    } else {
        print(fmt::format("{:<5} {:9.1f} {:9.0f} {:9.0f} {:9.0f} {:9.0f} {:9.0f} {:5.0f}%\n", operation,
                          bytes_per_second / (1 << 20), iops, latencies.percentile_us(0.5),
                          latencies.percentile_us(0.99), latencies.percentile_us(0.999), latencies.longest_us,
                          100 * result.processor_share));
    }
    flush_output();
}

void print_heading(const Request& request, const Remote& remote) {
    const std::string provider = remote.setting("provider");
    print(fmt::format("NFS {} over {}\n{}\n", remote.setting("vers"),
                      provider.empty()      ? "TCP"
                      : provider == "iwarp" ? "RDMA, provider iwarp: in software, with no device"
                                            : "RDMA, provider " + provider,
                      shown(remote.summary())));
    print(fmt::format("{} blocks of {} at depth {}, in a file of {}; each write is stable\n\n",
                      request.random ? "Random" : "Sequential",
                      brief_bytes(static_cast<double>(request.block_size)), request.depth,
                      brief_bytes(static_cast<double>(request.file_size))));
    print(fmt::format("{:<5} {:>9} {:>9} {:>9} {:>9} {:>9} {:>9} {:>6}\n", "", "MiB/s", "IOPS", "p50 us",
                      "p99 us", "p99.9 us", "max us", "CPU"));
    flush_output();
}

} // namespace

void benchmark(const Request& request) {
    if (!(request.seconds > 0 && request.seconds <= longest_seconds))
        throw UsageError("--seconds must be above 0, and at most a day");
    if (request.block_size > request.file_size) throw UsageError("--block-size is larger than --size");
    if (request.block_size * request.depth > most_memory)
        throw UsageError("--block-size times --depth may be at most 1G");

    Servers servers(request.options);
    const Found folder = servers.require(servers.parse(request.operands.front()), Follow::yes);
    if (!folder.is_folder()) throw Failure(ENOTDIR, "put a scratch file in", folder.place().describe());
    Benchmark bench(request, folder);
    if (!request.json) print_heading(request, *folder.remote);
    bench.fill();
    if (request.writes || !request.reads) report(request, *folder.remote, "write", bench.measure(true));
    if (request.reads || !request.writes) report(request, *folder.remote, "read", bench.measure(false));
}

} // namespace nfsrdma::cli
