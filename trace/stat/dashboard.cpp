#include "trace/stat/dashboard.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "trace/stat/output.hpp"
#include "trace/stat/report.hpp"

namespace nfsrdma::trace {
namespace {

constexpr size_t samples_kept = 240;
// The paths give up their detail before the table of procedures gets shorter than this.
constexpr size_t least_procedure_lines = 5;

size_t room_left(size_t room, size_t used) {
    return room - std::min(room, used);
}

ProcedureSample all_procedures(const Sample& sample) {
    ProcedureSample sum;
    for (const ProcedureSample& each : sample.procedures) sum.add(each);
    return sum;
}

std::string latency(const ProcedureSample& procedure, double fraction) {
    return procedure.calls == 0
               ? "-"
               : brief_time(static_cast<double>(Histogram::percentile(procedure.latency, fraction)));
}

// A table that is cut short says so in its last line.
void append_table(std::vector<Line>& lines, std::vector<Line> table, size_t room) {
    if (room < 2 || table.empty()) return;
    if (table.size() + 1 > room) {
        const size_t hidden = table.size() + 2 - room;
        table.resize(room - 1);
        table.back() = {fmt::format("({} more)", hidden)};
    }
    lines.emplace_back();
    lines.insert(lines.end(), table.begin(), table.end());
}

} // namespace

void Dashboard::add(Sample interval) {
    if (history_.size() == samples_kept) history_.pop_front();
    history_.push_back(std::move(interval));
}

std::vector<double> Dashboard::series(size_t width, const auto& value_of) const {
    std::vector<double> values;
    for (size_t i = room_left(history_.size(), std::max<size_t>(width, 1)); i < history_.size(); ++i)
        values.push_back(value_of(history_[i]));
    return values;
}

// Only nothing is blank, so that a trickle beside a peak still shows.
std::string Dashboard::sparkline(const std::vector<double>& values, size_t width) const {
    constexpr std::array blocks{" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    constexpr std::array letters{" ", "_", ".", "-", "=", "+", "*", "#", "@"};
    const double peak = std::ranges::max(values);
    std::string line(room_left(width, values.size()), ' ');
    for (const double value : values) {
        const auto level = peak > 0 ? static_cast<size_t>(std::ceil(value / peak * 8)) : 0;
        line += (has_unicode_ ? blocks : letters).at(level);
    }
    return line;
}

std::vector<Line> Dashboard::graphs(size_t width) const {
    const size_t room = room_left(width, 32);
    const auto graph = [&](std::string_view name, auto brief, const auto& value_of) {
        const std::vector<double> values = series(room, value_of);
        return Line{fmt::format("{:<11} {:>6} {} peak {:>6}", name, brief(values.back()),
                                sparkline(values, room), brief(std::ranges::max(values)))};
    };
    const auto rate_of = [](uint64_t ProcedureSample::* total) {
        return [total](const Sample& sample) {
            double rate = 0;
            for (const ProcedureSample& each : sample.procedures) rate += sample.per_second(each.*total);
            return rate;
        };
    };
    return {graph("calls/s", brief_count, rate_of(&ProcedureSample::calls)),
            graph("sent/s", brief_bytes, rate_of(&ProcedureSample::sent_bytes)),
            graph("received/s", brief_bytes, rate_of(&ProcedureSample::received_bytes)),
            graph("p99 latency", brief_time, [](const Sample& sample) {
                return static_cast<double>(Histogram::percentile(all_procedures(sample).latency, 0.99));
            })};
}

// In the order of their calls over all that the sparklines show, so that rows seldom change places.
std::vector<Line> Dashboard::procedures(size_t width) const {
    constexpr std::string_view row = "{:<16} {:>7} {:>6} {:>6} {:>6} {:>6} {:>6}  {}";
    const size_t room = room_left(width, 62);
    const Sample& now = history_.back();
    std::vector<std::pair<double, std::string>> rows;
    for (const ProcedureSample& each : now.procedures) {
        const std::vector<double> rates = series(room, [&](const Sample& sample) {
            const auto found = std::ranges::find(sample.procedures, each.name, &ProcedureSample::name);
            return found == sample.procedures.end() ? 0 : sample.per_second(found->calls);
        });
        const double activity = std::accumulate(rates.begin(), rates.end(), 0.0);
        if (activity == 0) continue;
        rows.emplace_back(activity,
                          fmt::format(row, printable(each.name), brief_count(rates.back()),
                                      brief_bytes(now.per_second(each.sent_bytes)),
                                      brief_bytes(now.per_second(each.received_bytes)), each.errors,
                                      latency(each, 0.5), latency(each, 0.99), sparkline(rates, room)));
    }
    std::ranges::sort(rows, std::greater{});
    std::vector<Line> lines{
        {fmt::format(row, "PROCEDURE", "CALLS/s", "SENT/s", "RECV/s", "ERRORS", "P50", "P99", "RECENT CALLS"),
         Line::Look::heading}};
    for (auto& [activity, text] : rows) lines.push_back({std::move(text)});
    if (rows.empty()) lines.push_back({"(no recent calls)"});
    return lines;
}

std::vector<Line> Dashboard::paths_in_full() const {
    std::vector<Line> lines;
    for (const PathSample& path : history_.back().paths) {
        const size_t first = lines.size();
        for (std::string& text : path_lines(history_.back(), path)) lines.push_back({std::move(text)});
        lines[first].look = Line::Look::heading;
    }
    return lines;
}

std::vector<Line> Dashboard::paths_in_brief() const {
    constexpr std::string_view row = "{:>4} {:<14} {:>7} {:>7} {:>7} {:>6} {:>6}  {}";
    const Sample& now = history_.back();
    std::vector<Line> lines{
        {fmt::format(row, "PATH", "STATE", "CALLS/s", "CREDITS", "KEYS", "PINNED", "COPY/s", "PEER"),
         Line::Look::heading}};
    for (const PathSample& path : now.paths) {
        const auto share = [&](uint64_t used, uint64_t most) {
            return path.is_rdma() ? fmt::format("{}/{}", used, most) : "-";
        };
        lines.push_back({fmt::format(
            row, path.number, name_of(path.state), brief_count(now.per_second(path.calls)),
            share(path.credits_in_use, path.credits_granted), share(path.keys_in_use, path.keys_limit),
            brief_bytes(static_cast<double>(path.pinned_bytes)),
            brief_bytes(now.per_second(path.copied_bytes)), printable(path.peer))});
    }
    return lines;
}

std::vector<Line> Dashboard::lines(size_t width, size_t height) const {
    std::vector<Line> lines = graphs(width);
    if (history_.back().is_corrupt) lines.push_back({std::string(corruption_notice), Line::Look::heading});
    lines.resize(std::min(lines.size(), height));

    // Each table has a blank line above it. The paths stay at the bottom, however many procedures are busy.
    const size_t room = height - lines.size();
    const size_t most_for_paths = room_left(room, least_procedure_lines + 1);
    std::vector<Line> paths = paths_in_full();
    if (paths.size() + 1 > most_for_paths) paths = paths_in_brief();
    const size_t for_paths = std::min(paths.size() + 1, most_for_paths);
    append_table(lines, procedures(width), room - for_paths);
    lines.resize(height - for_paths);
    append_table(lines, std::move(paths), for_paths);
    return lines;
}

} // namespace nfsrdma::trace
