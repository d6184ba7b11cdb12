#include "trace/stat/prometheus.hpp"

#include <fmt/ostream.h>

#include <iomanip>
#include <map>

#include "trace/sample.hpp"
#include "trace/stat/output.hpp"

namespace nfsrdma::trace {
namespace {

// Twelve bounds, each four times the last, from 16 µs to 69 s.
constexpr size_t first_bound = 16;
constexpr size_t last_bound = 104;
constexpr size_t bound_step = 8;

// printable() leaves valid UTF-8 with no line feed, and keeps different names different.
std::string label(std::string_view name, std::string_view value) {
    return fmt::format(",{}={}", name, fmt::streamed(std::quoted(printable(value))));
}

std::string labels_of(const ClientSample& /*client*/) {
    return "";
}

std::string labels_of(const ProcedureSample& procedure) {
    return label("procedure", procedure.name);
}

std::string labels_of(const PathSample& path) {
    return label("path", std::to_string(path.number)) + label("peer", path.peer);
}

std::string seconds(uint64_t nanoseconds) {
    return fmt::format("{}.{:09}", nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000);
}

// The format wants all the lines of a family together, whichever client they are of.
class Exposition {
public:
    void begin_client(const Reader& client) {
        labels_ = label("id", client.id()).substr(1) + label("source", client.source()) +
                  label("mountpoint", client.mountpoint());
    }
    void begin_family(const std::string& name, std::string_view type, std::string_view help) {
        family_ = "nfsrdma_" + name;
        families_.try_emplace(family_, fmt::format("# HELP {0} {1}.\n# TYPE {0} {2}\n", family_, help, type));
    }
    void add(const std::string& labels, const std::string& value, std::string_view suffix = "") {
        families_[family_] += fmt::format("{}{}{{{}{}}} {}\n", family_, suffix, labels_, labels, value);
    }
    std::string text() const {
        std::string whole;
        for (const auto& [name, lines] : families_) whole += lines;
        return whole;
    }

private:
    std::string labels_;
    std::string family_;
    std::map<std::string, std::string> families_;
};

template <class Row>
void add_counters(Exposition& out, const std::string& scope, const std::vector<Row>& rows,
                  const auto& metrics) {
    constexpr std::string_view nanoseconds = "nanoseconds";
    for (const Metric<Row>& metric : metrics) {
        if (metric.name == nanoseconds) continue; // the histogram's sum
        std::string name = scope + std::string(metric.name);
        const bool is_time = name.ends_with(nanoseconds);
        if (is_time) name.replace(name.size() - nanoseconds.size(), nanoseconds.size(), "seconds");
        const bool is_total = metric.kind == Kind::total;
        out.begin_family(is_total ? name + "_total" : name, is_total ? "counter" : "gauge", metric.help);
        for (const Row& row : rows)
            out.add(labels_of(row), is_time ? seconds(row.*metric.value) : std::to_string(row.*metric.value));
    }
}

void add_latencies(Exposition& out, const ProcedureSample& procedure) {
    const std::string labels = labels_of(procedure);
    uint64_t calls = 0;
    for (size_t bucket = 0; bucket < Histogram::size; ++bucket) {
        calls += procedure.latency[bucket];
        if (bucket >= first_bound && bucket <= last_bound && bucket % bound_step == 0)
            out.add(labels + label("le", seconds(Histogram::end_of(bucket))), std::to_string(calls),
                    "_bucket");
    }
    out.add(labels + label("le", "+Inf"), std::to_string(calls), "_bucket");
    out.add(labels, seconds(procedure.nanoseconds), "_sum");
    out.add(labels, std::to_string(calls), "_count");
}

void add_states(Exposition& out, const PathSample& path) {
    for (auto number = static_cast<int>(PathState::connecting); number <= static_cast<int>(PathState::dead);
         ++number) {
        const auto state = static_cast<PathState>(number);
        out.add(labels_of(path) + label("state", name_of(state)), state == path.state ? "1" : "0");
    }
}

void begin_client(Exposition& out, const Reader& client, bool is_up) {
    out.begin_client(client);
    out.begin_family("client_up", "gauge", "1 for a live client, 0 for one that crashed or was killed");
    out.add("", is_up ? "1" : "0");
}

void add_sample(Exposition& out, const Sample& sample) {
    out.begin_family("client_uptime_seconds", "gauge", "Time since the client began");
    out.add("", seconds(sample.uptime_ns));
    out.begin_family("client_corrupt", "gauge", "1 if counters were overwritten, and are left out");
    out.add("", sample.is_corrupt ? "1" : "0");
    add_counters(out, "client_", std::vector{sample.client}, client_metrics);

    add_counters(out, "procedure_", sample.procedures, procedure_metrics);
    out.begin_family("procedure_latency_seconds", "histogram", "How long calls took, waits included");
    for (const ProcedureSample& procedure : sample.procedures) add_latencies(out, procedure);

    out.begin_family("path_info", "gauge", "Always 1; the labels describe the path");
    for (const PathSample& path : sample.paths) {
        out.add(labels_of(path) + label("transport", path.transport) +
                    label("auxiliary", path.role == PathRole::locks ? "true" : "false") +
                    label("thread", std::to_string(path.thread)),
                "1");
    }
    out.begin_family("path_state", "gauge", "1 for the state that the path is in");
    for (const PathSample& path : sample.paths) add_states(out, path);
    add_counters(out, "path_", sample.paths, path_metrics);
}

} // namespace

std::string report_for_prometheus(const Clients& live, const Clients& crashed) {
    Exposition out;
    for (const auto& client : live) {
        begin_client(out, *client, true);
        add_sample(out, take_sample(client->rings()));
    }
    for (const auto& client : crashed) begin_client(out, *client, false);
    return out.text();
}

} // namespace nfsrdma::trace
