// bench: reads and writes a scratch file for a while, and says how fast that went.
#include <fcntl.h>

#include <cstring>
#include <random>

#include "cli/arguments.hpp"
#include "cli/commands.hpp"
#include "cli/json.hpp"
#include "cli/pipeline.hpp"
#include "cli/servers.hpp"
#include "cli/temporary.hpp"
#include "lib/base/buckets.hpp"

namespace nfsrdma::cli {
namespace {

using Clock = Pipeline::Clock;

constexpr uint64_t most_memory = uint64_t{1} << 30;
constexpr size_t filling_block_size = size_t{1} << 20;
constexpr size_t filling_depth = 8;

class Latencies {
public:
    void add(std::chrono::nanoseconds took) {
        ++counts_[Buckets::bucket_of(static_cast<uint64_t>(took.count()))];
        ++count;
        longest_us = std::max(longest_us, static_cast<double>(took.count()) / 1000);
    }

    // The end of its bucket, so that it never flatters.
    double percentile_us(double share) const {
        const uint64_t end = Buckets::end_of(Buckets::bucket_of(Buckets::percentile(counts_, share)));
        return std::min(longest_us, static_cast<double>(end) / 1000);
    }

    uint64_t count = 0;
    double longest_us = 0;

private:
    using Buckets = base::Buckets<7, 7, 48>; // each spans at most 0.8%
    Buckets::Counts counts_{};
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
    Benchmark(const Invocation& invocation, const Found& folder)
        : invocation_(invocation),
          remote_(*folder.remote),
          scratch_(folder.place()),
          file_(remote_, scratch_.place().path, O_RDWR | O_CREAT | O_EXCL, S_IRUSR | S_IWUSR) {}

    // A hole would read faster than any data, and a write that allocates is slower than one that does not.
    void fill() {
        const size_t block_size = std::min<uint64_t>(filling_block_size, invocation_.file_size);
        Pipeline pipeline(remote_, file_, filling_depth, block_size);
        uint64_t next = 0;
        for (auto idle = with_noise(pipeline, block_size);; idle = pipeline.wait()) {
            for (Pipeline::Slot* slot : idle) {
                if (next < invocation_.file_size)
                    pipeline.write(*slot, std::min(next, invocation_.file_size - block_size));
                next += block_size;
            }
            if (pipeline.is_idle()) return;
        }
    }

    // The operations in flight when the time is up are waited for, and count.
    Measurement measure(bool writes) {
        Pipeline pipeline(remote_, file_, invocation_.depth, invocation_.block_size);
        std::vector<Pipeline::Slot*> idle = with_noise(pipeline, invocation_.block_size);
        const uint64_t blocks = invocation_.file_size / invocation_.block_size;
        uint64_t next = 0;
        Measurement result;
        const double processor_before = processor_seconds();
        const Clock::time_point start = Clock::now();
        do {
            if (result.seconds < invocation_.seconds) {
                const Batch batch = check_plainly(remote_.client().begin_batch());
                for (Pipeline::Slot* slot : idle) {
                    const uint64_t offset =
                        (invocation_.random ? random_() : next++) % blocks * invocation_.block_size;
                    writes ? pipeline.write(*slot, offset) : pipeline.read(*slot, offset);
                }
            }
            idle = pipeline.wait();
            for (const Pipeline::Slot* slot : idle) {
                if (static_cast<uint64_t>(slot->count) != invocation_.block_size)
                    throw Failure(EIO, "read", scratch_.place().describe(), "it has been cut short");
                result.latencies.add(slot->took);
            }
            result.seconds = std::chrono::duration<double>(Clock::now() - start).count();
        } while (result.seconds < invocation_.seconds || !pipeline.is_idle());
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

    const Invocation& invocation_;
    Remote& remote_;
    Temporary scratch_;
    RemoteFile file_;
    std::mt19937_64 random_{std::random_device()()};
};

void report(const Invocation& invocation, const Remote& remote, const char* operation,
            const Measurement& result) {
    const Latencies& latencies = result.latencies;
    const double iops = static_cast<double>(latencies.count) / result.seconds;
    const double bytes_per_second = iops * static_cast<double>(invocation.block_size);
    if (invocation.json) {
        print_json({{"operation", operation},
                    {"pattern", invocation.random ? "random" : "sequential"},
                    {"vers", remote.setting("vers")},
                    {"proto", remote.setting("proto")},
                    {"provider", remote.setting("provider")},
                    {"block_size", invocation.block_size},
                    {"depth", uint64_t{invocation.depth}},
                    {"size", invocation.file_size},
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

void print_heading(const Invocation& invocation, const Remote& remote) {
    const std::string provider = remote.setting("provider");
    print(fmt::format("NFS {} over {}\n{}\n", remote.setting("vers"),
                      provider.empty()      ? "TCP"
                      : provider == "iwarp" ? "RDMA, provider iwarp: in software, with no device"
                                            : "RDMA, provider " + provider,
                      shown(remote.summary())));
    print(fmt::format("{} blocks of {} at depth {}, in a file of {}; each write is stable\n\n",
                      invocation.random ? "Random" : "Sequential",
                      brief_bytes(static_cast<double>(invocation.block_size)), invocation.depth,
                      brief_bytes(static_cast<double>(invocation.file_size))));
    print(fmt::format("{:<5} {:>9} {:>9} {:>9} {:>9} {:>9} {:>9} {:>6}\n", "", "MiB/s", "IOPS", "p50 us",
                      "p99 us", "p99.9 us", "max us", "CPU"));
    flush_output();
}

} // namespace

void benchmark(const Invocation& invocation) {
    check_seconds(invocation.seconds);
    if (invocation.block_size > invocation.file_size) throw UsageError("--block-size is larger than --size");
    if (invocation.block_size * invocation.depth > most_memory)
        throw UsageError("--block-size times --depth may be at most 1G");

    Servers servers(invocation.options);
    const Found folder = servers.require(servers.parse(invocation.operands.front()), Follow::yes);
    if (!folder.is_folder()) throw Failure(ENOTDIR, "put a scratch file in", folder.place().describe());
    Benchmark bench(invocation, folder);
    if (!invocation.json) print_heading(invocation, *folder.remote);
    bench.fill();
    if (invocation.writes || !invocation.reads)
        report(invocation, *folder.remote, "write", bench.measure(true));
    if (invocation.reads || !invocation.writes)
        report(invocation, *folder.remote, "read", bench.measure(false));
}

} // namespace nfsrdma::cli
