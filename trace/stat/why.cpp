#include "trace/stat/why.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "trace/stat/advice.hpp"
#include "trace/stat/json.hpp"
#include "trace/stat/output.hpp"
#include "trace/stat/stall.hpp"

namespace nfsrdma::trace {
namespace {

constexpr uint64_t why_json_version = 2;
constexpr double why_default_seconds = 5;

struct Verdict {
    std::optional<Cause> bottleneck;
    std::string advice;
    std::optional<Stall> stall;
};

const CauseName& name_of(Cause cause) {
    return cause_names.at(static_cast<size_t>(cause));
}

double total_of(const Evidence& evidence) {
    double sum = 0;
    for (const uint64_t part : evidence.nanoseconds) sum += static_cast<double>(part);
    return sum;
}

double share_of(const Evidence& evidence, size_t cause) {
    return static_cast<double>(evidence.nanoseconds[cause]) / std::max(total_of(evidence), 1.0);
}

Verdict judge(const Evidence& evidence) {
    const std::optional<Stall> stall = stall_in(evidence);
    if (stall && stall->is_bottleneck) return {stall->cause, stall->description, stall};
    if (total_of(evidence) == 0) return {std::nullopt, advice_when_idle(evidence), stall};
    const auto largest =
        static_cast<Cause>(std::ranges::max_element(evidence.nanoseconds) - evidence.nanoseconds.begin());
    const std::string advice = slow_data_server(evidence) + advice_on(largest, evidence);
    return {largest, advice + (stall ? " Besides, " + stall->description : ""), stall};
}

void print_paragraph(std::string_view text) {
    constexpr size_t width = 79;
    while (!text.empty()) {
        const size_t length =
            text.size() <= width ? text.size() : std::min(text.rfind(' ', width), text.size());
        fmt::print("{}\n", text.substr(0, length));
        text.remove_prefix(std::min(length + 1, text.size()));
    }
}

void print_split(const Evidence& evidence) {
    if (evidence.requests > 0) fmt::print("{} requests and ", evidence.requests);
    fmt::print("{} calls, {} of them for metadata, took {} in all:\n\n", evidence.calls,
               evidence.metadata_calls(), brief_time(total_of(evidence)));
    for (size_t i = 0; i < cause_names.size(); ++i) {
        if (evidence.nanoseconds[i] == 0) continue;
        const double share = share_of(evidence, i);
        const std::string bar(static_cast<size_t>(std::lround(share * 30)), '#');
        fmt::print("  {:<29} {:>6} {:>5.1f}%{}\n", cause_names[i].description,
                   brief_time(static_cast<double>(evidence.nanoseconds[i])), 100 * share,
                   bar.empty() ? "" : "  " + bar);
    }
    fmt::print("\n");
}

void print_text(const Evidence& evidence, const Verdict& verdict) {
    if (total_of(evidence) > 0) print_split(evidence);
    if (verdict.bottleneck) fmt::print("Bottleneck: {}.\n", name_of(*verdict.bottleneck).description);
    print_paragraph(verdict.advice);
    if (evidence.is_mount && !evidence.requests_in_kernel)
        print_paragraph(
            "The kernel's queue is left out, since /sys/fs/fuse/connections does not show this mount.");
    if (evidence.lost > 0) fmt::print("{} records were lost, so some calls are left out.\n", evidence.lost);
}

Json as_json(const Stall& stall) {
    return {{"cause", name_of(stall.cause).name},
            {"calls", stall.calls},
            {"requests", stall.requests},
            {"longest_ns", stall.longest_ns > 0 ? Json(stall.longest_ns) : Json()}};
}

void print_json(const Evidence& evidence, const Verdict& verdict) {
    Json object{{"version", why_json_version},   {"client", evidence.pid},
                {"calls", evidence.calls},       {"metadata_calls", evidence.metadata_calls()},
                {"requests", evidence.requests}, {"lost", evidence.lost}};
    for (size_t i = 0; i < cause_names.size(); ++i) {
        const std::string cause(cause_names[i].name);
        object["nanoseconds"][cause] = evidence.nanoseconds[i];
        object["shares"][cause] = share_of(evidence, i);
    }
    object["sees_queue"] = evidence.requests_in_kernel.has_value();
    object["waiting"] = verdict.stall ? as_json(*verdict.stall) : Json();
    object["bottleneck"] = verdict.bottleneck ? Json(name_of(*verdict.bottleneck).name) : Json();
    object["advice"] = verdict.advice;
    print_output(serialized(object) + "\n");
}

} // namespace

void why(Selection selection, bool json) {
    selection.seconds = selection.seconds.value_or(why_default_seconds);
    const Evidence evidence = gather_evidence(std::move(selection));
    (json ? print_json : print_text)(evidence, judge(evidence));
}

} // namespace nfsrdma::trace
