#include "trace/stat/commands.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "trace/events.hpp"
#include "trace/sample.hpp"
#include "trace/stat/output.hpp"
#include "trace/stat/perfetto.hpp"
#include "trace/stat/recording.hpp"
#include "trace/stat/signals.hpp"
#include "trace/stat/target.hpp"

namespace nfsrdma::trace {
namespace {

void print_event(const DecodedEvent& event, uint32_t pid, const Presentation& presentation) {
    if (presentation.xid && event.name != "lost" && event.xid != *presentation.xid) return;
    print_output((presentation.json ? as_json(event, pid) : as_text(event, pid)) + "\n");
}

bool is_always_on(const std::string& name) {
    return std::ranges::any_of(event_table, [&](const EventSpec& event) {
        return event.name == name && event.mode == Mode::always;
    });
}

void print_metrics(std::string_view scope, const auto& metrics) {
    for (const auto& metric : metrics) {
        fmt::print("{:<10} {:<27} {}  {}\n", scope, metric.name,
                   metric.kind == Kind::total ? "total" : "level", metric.help);
    }
}

void print_clients(const Clients& clients) {
    constexpr std::string_view row = "{:>7}  {:<14}  {:<28}  {:<24}  {}\n";
    fmt::print(row, "PID", "ID", "SOURCE", "MOUNTPOINT", "TRANSPORT");
    for (const auto& client : clients) {
        const std::string mountpoint = client->mountpoint();
        fmt::print(row, client->pid(), printable(client->id()), printable(client->source()),
                   mountpoint.empty() ? "-" : printable(mountpoint), printable(client->transport()));
    }
}

} // namespace

void list_clients() {
    if (const Clients live = live_clients(); live.empty()) {
        fmt::print("{}\n", none_is_running());
    } else {
        print_clients(live);
    }
    if (const Clients crashed = crashed_clients(); !crashed.empty()) {
        fmt::print("\nCrashed or killed; nfsrdma-stat dump ID shows the last events:\n");
        print_clients(crashed);
    }
}

void list_events() {
    for (const EventSpec& event : event_table) {
        fmt::print("{:<32} {}{}\n", event.name, event.summary,
                   event.mode == Mode::always ? " (always on)" : "");
        std::string fields;
        for (const std::string& field : Schema(fmt::format("{}\t{}", event.name, event.format)).fields(0))
            fields += " " + field;
        if (!fields.empty()) fmt::print("    fields:{}\n", fields);
    }
}

void list_counters() {
    print_metrics("client", client_metrics);
    print_metrics("procedure", procedure_metrics);
    print_metrics("path", path_metrics);
}

void show_events(const Selection& selection, const Presentation& presentation) {
    Feed feed(selection);
    feed.run(
        [&](const Record& record) { print_event(feed.schema().decode(record), feed.pid(), presentation); });
}

void dump_ring(const Selection& selection, const Presentation& presentation) {
    if (is_recording(selection.target)) {
        show_events(selection, presentation);
        return;
    }
    const auto client = find_client(selection.target, Crashed::included);
    const std::set<size_t> events = events_matching(client->schema(), selection.globs);
    for (const Record& held : client->read_records()) {
        if (held.event == lost_event || events.contains(held.event))
            print_event(client->schema().decode(held), client->pid(), presentation);
    }
}

void set_switches(const Selection& selection, bool on) {
    const auto client = find_client(selection.target);
    for (const size_t event : events_matching(client->schema(), selection.globs)) {
        if (!is_always_on(client->schema().name(event))) client->set_lasting(event, on);
    }
}

void record(const Selection& selection, const std::string& path) {
    const auto client = find_client(selection.target);
    // A wrong glob should leave no file behind.
    events_matching(client->schema(), selection.globs);
    RecordingWriter writer(path, *client);
    follow(*client, selection, [&](std::span<const Record> records) {
        writer.append(records);
        return true;
    });
}

void export_for_perfetto(const Selection& selection) {
    Feed feed(selection);
    PerfettoWriter writer(feed.pid());
    feed.run([&](const Record& record) { writer.take(feed.schema().decode(record)); });
    writer.finish();
}

void inject_disconnect(const Selection& selection, std::optional<uint16_t> path) {
    using namespace std::chrono;
    const auto client = find_client(selection.target);
    const Sample sample = take_sample(client->rings());
    if (path && std::ranges::find(sample.paths, *path, &PathSample::number) == sample.paths.end())
        throw std::runtime_error(fmt::format("the client has no path {}: see nfsrdma-stat show", *path));
    client->request_disconnect(path.value_or(every_path));

    const auto start = steady_clock::now();
    while (client->request_is_pending() && !is_time_to_stop(start, selection.seconds.value_or(1))) {
        if (!client->client_is_alive()) throw std::runtime_error("the client ended first");
        sleep_until(steady_clock::now() + 10ms);
    }
    const std::string which = path ? fmt::format("path {}", *path) : "every path";
    if (client->request_is_pending()) {
        fmt::print("pending: the client will disconnect {} at its next call or reply\n", which);
    } else {
        fmt::print("taken: the client disconnects {}\n", which);
    }
}

} // namespace nfsrdma::trace
