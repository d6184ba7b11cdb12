#include "trace/stat/perfetto.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "trace/stat/output.hpp"

namespace nfsrdma::trace {
namespace {

constexpr const char* trace_events_opening = "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n";

std::string microseconds(uint64_t nanoseconds) {
    return fmt::format("{}.{:03}", nanoseconds / 1000, nanoseconds % 1000);
}

} // namespace

void PerfettoWriter::take(const DecodedEvent& event) {
    const std::pair call(event.task, event.xid);
    if (event.name == "rpc_done") {
        write_call(event);
    } else if (event.name == "xprtrdma_mr_map") {
        keys_[call].push_back({event});
    } else if (event.name != "xprtrdma_mr_unmap") {
        write(event.name, event, 0, event.time_ns, std::nullopt);
    } else if (const auto found = keys_.find(call); found != keys_.end()) {
        for (KeyLife& key : found->second) {
            if (key.end_ns == 0 && key.mapped["handle"].number == event["handle"].number)
                key.end_ns = event.time_ns;
        }
    }
}

void PerfettoWriter::write_call(const DecodedEvent& done) {
    const uint64_t start = done.time_ns - std::min(done.time_ns, done["latency_ns"].number);
    auto track = std::ranges::find_if(busy_until_, [start](uint64_t busy) { return busy <= start; });
    if (track == busy_until_.end()) track = busy_until_.insert(track, 0);
    *track = done.time_ns;
    const size_t number = 1 + static_cast<size_t>(track - busy_until_.begin());
    write(done["procedure"].text, done, number, start, done.time_ns);

    const auto keys = keys_.extract({done.task, done.xid});
    if (!keys) return;
    // Spans on one track must nest, so a key that outlasts the one above it by moments is cut to fit.
    uint64_t outer_end = done.time_ns;
    for (const KeyLife& key : keys.mapped()) {
        const uint64_t mapped = std::clamp(key.mapped.time_ns, start, done.time_ns);
        if (mapped >= outer_end) outer_end = done.time_ns; // a later attempt
        outer_end = std::clamp(key.end_ns != 0 ? key.end_ns : outer_end, mapped, outer_end);
        write("key " + key.mapped["direction"].text, key.mapped, number, mapped, outer_end);
    }
}

void PerfettoWriter::write(const std::string& name, const DecodedEvent& event, size_t track,
                           uint64_t start_ns, std::optional<uint64_t> end_ns) {
    const std::string phase =
        end_ns ? R"("ph":"X","dur":)" + microseconds(*end_ns - start_ns) : R"("ph":"i")";
    fmt::print(R"({}{{"name":{},{},"ts":{},"pid":{},"tid":{},"args":{}}})",
               std::exchange(has_begun_, true) ? ",\n" : trace_events_opening, as_json_string(name), phase,
               microseconds(start_ns), pid_, track, as_json(event, pid_));
}

void PerfettoWriter::finish() {
    // A call that never ended has no span, yet its keys may be just what the reader is looking for.
    for (const auto& [call, keys] : keys_) {
        for (const KeyLife& key : keys)
            write(key.mapped.name, key.mapped, 0, key.mapped.time_ns, std::nullopt);
    }
    fmt::print("{}\n]}}\n", std::exchange(has_begun_, true) ? "" : trace_events_opening);
}

} // namespace nfsrdma::trace
