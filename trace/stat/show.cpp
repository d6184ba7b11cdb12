#include "trace/stat/show.hpp"

#include <fmt/core.h>

#include "trace/stat/output.hpp"
#include "trace/stat/prometheus.hpp"
#include "trace/stat/report.hpp"
#include "trace/stat/signals.hpp"
#include "trace/stat/target.hpp"

namespace nfsrdma::trace {
namespace {

using namespace std::chrono;

bool print(const Clients& one, const Sample& sample, Style style) {
    const std::string report = style == Style::text   ? report_as_text(*one.front(), sample)
                               : style == Style::json ? report_as_json(*one.front(), sample)
                                                      : report_for_prometheus(one);
    return print_output(report) && flush_output();
}

} // namespace

void show(const std::string& target, const Repetition& repetition, Style style) {
    if (style == Style::prometheus && !repetition.seconds) {
        print_output(
            report_for_prometheus(find_clients(target), target.empty() ? crashed_clients() : Clients()));
        return;
    }
    Clients one;
    const auto& client = one.emplace_back(find_client(target));
    Sample earlier = take_sample(client->rings());
    if (!repetition.seconds) {
        print(one, earlier, style);
        return;
    }
    catch_signals();
    for (uint64_t done = 0; !repetition.count || done < *repetition.count; ++done) {
        const Time end = after(Time(nanoseconds(earlier.time_ns)), *repetition.seconds);
        while (steady_clock::now() < end && !is_interrupted() && client->client_is_alive())
            sleep_until(std::min(end, steady_clock::now() + 250ms));
        if (is_interrupted()) return;

        const bool is_last = !client->client_is_alive();
        Sample later = take_sample(client->rings());
        if (done > 0 && style != Style::json) print_output("\n");
        if (!print(one, difference(earlier, later), style)) return;
        if (is_last) {
            fmt::print(stderr, "the client has ended\n");
            return;
        }
        earlier = std::move(later);
    }
}

} // namespace nfsrdma::trace
