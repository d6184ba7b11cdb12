// A reader's copy of a client's counters, checked for sense, and the arithmetic on such copies.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "trace/layout.hpp"

namespace nfsrdma::trace {

#define NFSRDMA_VALUE(name, kind, summary) uint64_t name = 0;
struct ClientSample {
    NFSRDMA_CLIENT_COUNTERS(NFSRDMA_VALUE)
};

using Latencies = Histogram::Counts;

struct ProcedureSample {
    std::string name;
    NFSRDMA_PROCEDURE_COUNTERS(NFSRDMA_VALUE)
    Latencies latency{};

    void add(const ProcedureSample& other);
};

struct PathSample {
    uint16_t number = 0;
    PathState state = PathState::unused;
    PathRole role = PathRole::mounted;
    uint64_t thread = 0;
    std::string peer;
    std::string transport;
    NFSRDMA_PATH_COUNTERS(NFSRDMA_VALUE)

    bool is_rdma() const { return credits_requested > 0 || keys_mapped > 0; }
};
#undef NFSRDMA_VALUE

// Totals count what happened in the `interval_ns` before `time_ns`. Levels are as at `time_ns`.
struct Sample {
    uint64_t time_ns = 0;
    uint64_t uptime_ns = 0;
    uint64_t interval_ns = 1; // never 0
    bool is_corrupt = false;  // rows that no client could have written are left out
    ClientSample client;
    std::vector<ProcedureSample> procedures;
    std::vector<PathSample> paths;

    double per_second(uint64_t total) const {
        return static_cast<double>(total) * 1e9 / static_cast<double>(interval_ns);
    }
};

enum class Kind : uint8_t { total, level };

template <class Row>
struct Metric {
    std::string_view name;
    Kind kind;
    std::string_view help;
    uint64_t Row::* value;
};

#define NFSRDMA_METRIC(Row, name, kind, summary) Metric<Row>{#name, Kind::kind, summary, &Row::name},
#define NFSRDMA_CLIENT_METRIC(...) NFSRDMA_METRIC(ClientSample, __VA_ARGS__)
#define NFSRDMA_PROCEDURE_METRIC(...) NFSRDMA_METRIC(ProcedureSample, __VA_ARGS__)
#define NFSRDMA_PATH_METRIC(...) NFSRDMA_METRIC(PathSample, __VA_ARGS__)
inline constexpr std::array client_metrics{NFSRDMA_CLIENT_COUNTERS(NFSRDMA_CLIENT_METRIC)};
inline constexpr std::array procedure_metrics{NFSRDMA_PROCEDURE_COUNTERS(NFSRDMA_PROCEDURE_METRIC)};
inline constexpr std::array path_metrics{NFSRDMA_PATH_COUNTERS(NFSRDMA_PATH_METRIC)};
#undef NFSRDMA_PATH_METRIC
#undef NFSRDMA_PROCEDURE_METRIC
#undef NFSRDMA_CLIENT_METRIC
#undef NFSRDMA_METRIC

// Everything since the client began.
Sample take_sample(const Counters& counters);
// The same, over all its threads.
Sample take_sample(std::span<const RingFile> rings);
// What happened between two of those. A total that went back counts as nothing.
Sample difference(const Sample& earlier, Sample later);

std::string_view name_of(PathState state);

} // namespace nfsrdma::trace
