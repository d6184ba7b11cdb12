#include "trace/stat/report.hpp"

#include <fmt/core.h>

#include "trace/stat/json.hpp"
#include "trace/stat/output.hpp"

namespace nfsrdma::trace {
namespace {

constexpr uint64_t report_json_version = 1;

std::string count(uint64_t value) {
    return value < 100'000 ? std::to_string(value) : brief_count(static_cast<double>(value));
}

std::string bytes(uint64_t value) {
    return brief_bytes(static_cast<double>(value));
}

std::string time(uint64_t nanoseconds) {
    return brief_time(static_cast<double>(nanoseconds));
}

std::string procedure_table(const Sample& sample) {
    constexpr std::string_view row = "{:<16} {:>5} {:>7} {:>6} {:>6} {:>6} {:>6} {:>6} {:>6} {:>6}\n";
    std::string rows;
    for (const ProcedureSample& each : sample.procedures) {
        if (each.calls == 0) continue;
        rows += fmt::format(
            row, printable(each.name), count(each.calls), brief_count(sample.per_second(each.calls)),
            brief_bytes(sample.per_second(each.sent_bytes)),
            brief_bytes(sample.per_second(each.received_bytes)), count(each.errors),
            count(each.retransmissions), time(each.nanoseconds / each.calls),
            time(Histogram::percentile(each.latency, 0.5)), time(Histogram::percentile(each.latency, 0.99)));
    }
    if (rows.empty()) return "No call completed.\n";
    return fmt::format(row, "PROCEDURE", "CALLS", "CALLS/s", "SENT/s", "RECV/s", "ERRORS", "RESENT", "MEAN",
                       "P50", "P99") +
           rows;
}

template <class Row>
Json with_counters(Json object, const Sample& sample, const Row& row, const auto& metrics) {
    for (const char* group : {"totals", "per_second", "levels"}) object[group] = Json::object();
    for (const Metric<Row>& metric : metrics) {
        const std::string name(metric.name);
        object[metric.kind == Kind::total ? "totals" : "levels"][name] = row.*metric.value;
        if (metric.kind == Kind::total) object["per_second"][name] = sample.per_second(row.*metric.value);
    }
    return object;
}

Json latencies_as_json(const ProcedureSample& procedure) {
    if (procedure.calls == 0) return nullptr;
    return {{"mean", procedure.nanoseconds / procedure.calls},
            {"p50", Histogram::percentile(procedure.latency, 0.5)},
            {"p90", Histogram::percentile(procedure.latency, 0.9)},
            {"p99", Histogram::percentile(procedure.latency, 0.99)},
            {"p999", Histogram::percentile(procedure.latency, 0.999)}};
}

Json procedure_as_json(const Sample& sample, const ProcedureSample& procedure) {
    Json object = with_counters({{"procedure", procedure.name}}, sample, procedure, procedure_metrics);
    object["latency_ns"] = latencies_as_json(procedure);
    return object;
}

Json path_as_json(const Sample& sample, const PathSample& path) {
    const Json object{{"path", path.number},
                      {"state", name_of(path.state)},
                      {"auxiliary", path.role == PathRole::locks},
                      {"data_server", path.role == PathRole::data_server},
                      {"thread", path.thread},
                      {"peer", path.peer},
                      {"transport", path.transport}};
    return with_counters(object, sample, path, path_metrics);
}

} // namespace

std::string title_of(const Reader& client) {
    const std::string mountpoint = client.mountpoint();
    return printable(fmt::format("{}{} ({})", client.source(), mountpoint.empty() ? "" : " on " + mountpoint,
                                 client.id()));
}

std::vector<std::string> path_lines(const Sample& sample, const PathSample& path) {
    std::vector<std::string> lines{
        fmt::format("path {}{}  {}  {}  {} reconnects, {} failed", path.number,
                    path.role == PathRole::locks         ? " (locks)"
                    : path.role == PathRole::data_server ? " (data server)"
                    : path.thread > 0                    ? fmt::format(" (thread {})", path.thread)
                                                         : "",
                    name_of(path.state), printable(path.peer), count(path.reconnects),
                    count(path.failed_reconnects)),
        fmt::format("  calls    {}/s, {} in flight; sent {}/s, received {}/s{}",
                    brief_count(sample.per_second(path.calls)), count(path.calls_in_flight),
                    brief_bytes(sample.per_second(path.sent_bytes)),
                    brief_bytes(sample.per_second(path.received_bytes)),
                    path.probe_nanoseconds > 0 ? "; probe " + time(path.probe_nanoseconds) : "")};
    if (path.calls_overdue + path.calls_awaiting_connection + path.calls_awaiting_ticket > 0) {
        lines.push_back(
            fmt::format("  waiting  {} for a reply, {} for a connection, {} for Kerberos; oldest {}",
                        count(path.calls_overdue), count(path.calls_awaiting_connection),
                        count(path.calls_awaiting_ticket), time(path.oldest_call_nanoseconds)));
    }
    if (path.is_rdma()) {
        lines.insert(lines.end(),
                     {fmt::format("  credits  {} in use, {} granted, {} requested; {} waits",
                                  count(path.credits_in_use), count(path.credits_granted),
                                  count(path.credits_requested), count(path.credit_waits)),
                      fmt::format("  buffers  {} of {} requests in use, {} receives posted; {} waits",
                                  count(path.requests_in_use), count(path.requests_pooled),
                                  count(path.receives_posted), count(path.buffer_waits)),
                      fmt::format("  keys     {} of {} in use, limit {}; {} waits; {} mapped",
                                  count(path.keys_in_use), count(path.keys_pooled), count(path.keys_limit),
                                  count(path.key_waits), count(path.keys_mapped)),
                      fmt::format("           invalidated: {} by the server, {} by the client; {} recycled",
                                  count(path.keys_invalidated_by_server),
                                  count(path.keys_invalidated_by_client), count(path.keys_recycled)),
                      fmt::format("  chunks   {} read, {} write, {} reply", count(path.read_chunks),
                                  count(path.write_chunks), count(path.reply_chunks))});
    }
    lines.push_back(
        fmt::format("  memory   {} pinned, {} copied", bytes(path.pinned_bytes), bytes(path.copied_bytes)));
    return lines;
}

std::string report_as_text(const Reader& client, const Sample& sample) {
    std::string text = fmt::format("{}, {} {}\n{}\n\n", title_of(client),
                                   sample.interval_ns == sample.uptime_ns ? "in all its" : "in the last",
                                   time(sample.interval_ns), printable(client.transport()));
    if (sample.is_corrupt) text += fmt::format("{}\n\n", corruption_notice);
    text += procedure_table(sample);
    text += fmt::format("\nwrites     {} not yet committed; {} buffered, {} sent again\n",
                        bytes(sample.client.unstable_bytes), bytes(sample.client.buffered_bytes),
                        bytes(sample.client.rewritten_bytes));
    for (const PathSample& path : sample.paths) {
        text += "\n";
        for (const std::string& line : path_lines(sample, path)) text += line + "\n";
    }
    return text;
}

std::string report_as_json(const Reader& client, const Sample& sample) {
    const Json heading{{"version", report_json_version},
                       {"client", client.pid()},
                       {"id", client.id()},
                       {"source", client.source()},
                       {"mountpoint", client.mountpoint()},
                       {"transport", client.transport()},
                       {"time_ns", sample.time_ns},
                       {"uptime_ns", sample.uptime_ns},
                       {"interval_ns", sample.interval_ns},
                       {"corrupt", sample.is_corrupt}};
    Json object = with_counters(heading, sample, sample.client, client_metrics);
    for (const char* list : {"procedures", "paths"}) object[list] = Json::array();
    for (const ProcedureSample& each : sample.procedures)
        object["procedures"].push_back(procedure_as_json(sample, each));
    for (const PathSample& each : sample.paths) object["paths"].push_back(path_as_json(sample, each));
    return serialized(object) + "\n";
}

} // namespace nfsrdma::trace
