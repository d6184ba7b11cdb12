#include "trace/sample.hpp"

#include <algorithm>
#include <chrono>

namespace nfsrdma::trace {
namespace {

// No client makes a call in a nanosecond, moves this many bytes in one, or has this many calls waiting.
constexpr double most_per_nanosecond = 65536;
constexpr uint64_t highest_level = uint64_t{1} << 48;

uint64_t rise(uint64_t earlier, uint64_t later) {
    return later - std::min(earlier, later);
}

template <class Row>
bool is_credible(const Row& row, const auto& metrics, uint64_t uptime_ns) {
    return std::ranges::all_of(metrics, [&](const Metric<Row>& metric) {
        const uint64_t value = row.*metric.value;
        if (metric.kind == Kind::level) // a call may have waited for as long as its client has lived
            return value <= std::max(highest_level, metric.name.ends_with("nanoseconds") ? uptime_ns : 0);
        if (!metric.name.ends_with("bytes") && !metric.name.ends_with("nanoseconds"))
            return value <= uptime_ns;
        return static_cast<double>(value) <= static_cast<double>(uptime_ns) * most_per_nanosecond;
    });
}

template <class Row>
void subtract(Row& later, const Row& earlier, const auto& metrics) {
    for (const Metric<Row>& metric : metrics) {
        if (metric.kind == Kind::total)
            later.*metric.value = rise(earlier.*metric.value, later.*metric.value);
    }
}

#define NFSRDMA_COPY(name, kind, summary) copy.name = row.name.get();
ClientSample copy_of(const Counters& row) {
    ClientSample copy;
    NFSRDMA_CLIENT_COUNTERS(NFSRDMA_COPY)
    return copy;
}

ProcedureSample copy_of(const ProcedureCounters& row) {
    ProcedureSample copy{.name = text_of(row.name)};
    NFSRDMA_PROCEDURE_COUNTERS(NFSRDMA_COPY)
    std::ranges::transform(row.latency.buckets, copy.latency.begin(), &Counter::get);
    return copy;
}

PathSample copy_of(const PathCounters& row) {
    PathSample copy{.role = static_cast<PathRole>(row.role.get()),
                    .thread = row.thread.get(),
                    .peer = text_of(row.peer),
                    .transport = text_of(row.transport)};
    NFSRDMA_PATH_COUNTERS(NFSRDMA_COPY)
    return copy;
}
#undef NFSRDMA_COPY

void add_procedure(Sample& sample, const ProcedureCounters& row) {
    ProcedureSample copy = copy_of(row);
    if (copy.name.empty()) return;
    if (is_credible(copy, procedure_metrics, sample.uptime_ns) &&
        std::ranges::max(copy.latency) <= sample.uptime_ns &&
        std::ranges::count(sample.procedures, copy.name, &ProcedureSample::name) == 0) {
        sample.procedures.push_back(std::move(copy));
    } else {
        sample.is_corrupt = true;
    }
}

void merge_procedure(Sample& sample, const ProcedureSample& row) {
    const auto known = std::ranges::find(sample.procedures, row.name, &ProcedureSample::name);
    if (known == sample.procedures.end()) return sample.procedures.push_back(row);
    known->add(row);
}

void add_path(Sample& sample, const PathCounters& row, uint16_t number) {
    const uint64_t state = row.state.get();
    if (state == static_cast<uint64_t>(PathState::unused)) return;
    PathSample copy = copy_of(row);
    copy.number = number;
    copy.state = static_cast<PathState>(state);
    if (state <= static_cast<uint64_t>(PathState::dead) && copy.thread < max_threads &&
        is_credible(copy, path_metrics, sample.uptime_ns)) {
        sample.paths.push_back(std::move(copy));
    } else {
        sample.is_corrupt = true;
    }
}

} // namespace

void ProcedureSample::add(const ProcedureSample& other) {
    for (const auto& metric : procedure_metrics) this->*metric.value += other.*metric.value;
    std::ranges::transform(latency, other.latency, latency.begin(), std::plus());
}

Sample take_sample(const Counters& counters) {
    Sample sample;
    const uint64_t started = counters.started_ns.get();
    sample.time_ns = static_cast<uint64_t>(std::chrono::steady_clock::now().time_since_epoch().count());
    sample.is_corrupt = started == 0 || started >= sample.time_ns;
    sample.uptime_ns = sample.interval_ns = sample.time_ns - (sample.is_corrupt ? 0 : started);

    sample.client = copy_of(counters);
    if (!is_credible(sample.client, client_metrics, sample.uptime_ns)) {
        sample.client = {};
        sample.is_corrupt = true;
    }
    for (const ProcedureCounters& row : counters.procedures) add_procedure(sample, row);
    for (uint16_t number = 0; number < max_paths; ++number) add_path(sample, counters.paths[number], number);
    return sample;
}

Sample take_sample(std::span<const RingFile> rings) {
    Sample sample = take_sample(rings.front().counters);
    for (const RingFile& ring : rings.subspan(1)) {
        Sample thread{.uptime_ns = sample.uptime_ns};
        for (const ProcedureCounters& row : ring.counters.procedures) add_procedure(thread, row);
        for (const ProcedureSample& row : thread.procedures) merge_procedure(sample, row);
        sample.is_corrupt = sample.is_corrupt || thread.is_corrupt;
    }
    return sample;
}

Sample difference(const Sample& earlier, Sample later) {
    later.interval_ns = std::max<uint64_t>(rise(earlier.time_ns, later.time_ns), 1);
    subtract(later.client, earlier.client, client_metrics);
    for (ProcedureSample& row : later.procedures) {
        const auto before = std::ranges::find(earlier.procedures, row.name, &ProcedureSample::name);
        if (before == earlier.procedures.end()) continue;
        subtract(row, *before, procedure_metrics);
        std::ranges::transform(before->latency, row.latency, row.latency.begin(), rise);
    }
    for (PathSample& row : later.paths) {
        const auto before = std::ranges::find(earlier.paths, row.number, &PathSample::number);
        // A row that another peer's path has taken began again at zero.
        if (before != earlier.paths.end() && before->peer == row.peer) subtract(row, *before, path_metrics);
    }
    return later;
}

std::string_view name_of(PathState state) {
    std::string_view names = NFSRDMA_PATH_STATES;
    for (auto skip = static_cast<unsigned>(state); skip > 0; --skip) names.remove_prefix(names.find('|') + 1);
    return names.substr(0, names.find('|'));
}

} // namespace nfsrdma::trace
