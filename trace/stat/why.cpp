#include "trace/stat/why.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "trace/stat/advice.hpp"
#include "trace/stat/json.hpp"
#include "trace/stat/output.hpp"

namespace nfsrdma::trace {
namespace {

constexpr uint64_t json_version = 1;
constexpr double default_seconds = 5;

struct Part {
    std::string_view name; // with `_ns`, a field of rpc_time
    std::string_view description;
};
// By Cause.
constexpr std::array<Part, 9> parts{{
    {"slots", "waiting for a session slot"},
    {"connection", "waiting for a connection"},
    {"credits", "waiting for credits"},
    {"buffers", "waiting for buffers"},
    {"keys", "waiting for keys"},
    {"registration", "registration"},
    {"wire", "wire and server"},
    {"copying", "copying"},
    {"client", "queued in the client"},
}};

struct Split {
    Evidence evidence;
    uint64_t lost = 0;
    std::array<uint64_t, parts.size()> nanoseconds{};

    double total() const {
        double sum = 0;
        for (const uint64_t part : nanoseconds) sum += static_cast<double>(part);
        return sum;
    }
    double share(size_t part) const {
        return static_cast<double>(nanoseconds[part]) / std::max(total(), 1.0);
    }
    size_t largest() const {
        return static_cast<size_t>(std::ranges::max_element(nanoseconds) - nanoseconds.begin());
    }
    std::string advice() const {
        return evidence.calls == 0 ? advice_with_no_calls(evidence)
                                   : advice_on(static_cast<Cause>(largest()), evidence);
    }
};

// A corrupt record must not wrap a sum round.
void add(uint64_t& sum, uint64_t amount) {
    sum += std::min(amount, UINT64_MAX - sum);
}

Split measure(Feed& feed) {
    constexpr uint64_t by_client = 2; // and 3 is `both`
    const Schema& schema = feed.schema();
    const size_t time_event = schema.number_of("rpc_time");
    const size_t done_event = schema.number_of("rpc_done");
    const size_t invalidated_by = schema.word_of("rpc_done", "invalidated_by");
    std::array<size_t, parts.size()> words{};
    for (size_t i = 0; i < parts.size(); ++i)
        words[i] = schema.word_of("rpc_time", fmt::format("{}_ns", parts[i].name));

    Split split;
    const Sample before = feed.client() != nullptr ? take_sample(feed.client()->rings()) : Sample{};
    feed.run([&](const Record& record) {
        if (record.event == lost_event) {
            add(split.lost, record.words[0]);
        } else if (record.event == time_event) {
            ++split.evidence.calls;
            for (size_t i = 0; i < parts.size(); ++i) add(split.nanoseconds[i], record.words[words[i]]);
        } else if (record.event != done_event) {
            ++split.evidence.registration_failures;
        } else if (record.words[invalidated_by] >= by_client) {
            ++split.evidence.calls_fenced_by_client;
        }
    });
    if (feed.client() != nullptr)
        split.evidence.counters = difference(before, take_sample(feed.client()->rings()));
    return split;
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

void print_text(const Split& split) {
    if (split.evidence.calls > 0) {
        const auto calls = static_cast<double>(split.evidence.calls);
        fmt::print("{} calls took {} each, on average:\n\n", split.evidence.calls,
                   brief_time(split.total() / calls));
        for (size_t i = 0; i < parts.size(); ++i) {
            const std::string bar(static_cast<size_t>(std::lround(split.share(i) * 32)), '#');
            fmt::print("  {:<27} {:>6} {:>5.1f}%{}\n", parts[i].description,
                       brief_time(static_cast<double>(split.nanoseconds[i]) / calls), 100 * split.share(i),
                       bar.empty() ? "" : "  " + bar);
        }
        fmt::print("\nBottleneck: {}.\n", parts[split.largest()].description);
    }
    print_paragraph(split.advice());
    if (split.lost > 0) fmt::print("{} records were lost, so some calls are left out.\n", split.lost);
}

void print_json(const Split& split, uint32_t pid) {
    Json object{
        {"version", json_version}, {"client", pid}, {"calls", split.evidence.calls}, {"lost", split.lost}};
    for (size_t i = 0; i < parts.size(); ++i) {
        const std::string cause(parts[i].name);
        object["nanoseconds"][cause] = split.nanoseconds[i];
        object["shares"][cause] = split.share(i);
    }
    object["bottleneck"] = split.evidence.calls > 0 ? Json(parts[split.largest()].name) : Json();
    object["advice"] = split.advice();
    print_output(serialized(object) + "\n");
}

} // namespace

void why(Selection selection, bool json) {
    selection.globs = {"rpc_time", "rpc_done", "frwr_maperr", "dma_maperr"};
    selection.seconds = selection.seconds.value_or(default_seconds);
    Feed feed(std::move(selection));
    const Split split = measure(feed);
    if (json) {
        print_json(split, feed.pid());
    } else {
        print_text(split);
    }
}

} // namespace nfsrdma::trace
