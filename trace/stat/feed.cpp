#include "trace/stat/feed.hpp"

#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>
#include <chrono>

#include "trace/stat/output.hpp"
#include "trace/stat/signals.hpp"
#include "trace/stat/target.hpp"

namespace nfsrdma::trace {
namespace {

bool matches(const std::string& glob, const std::string& name) {
    return fnmatch(glob.c_str(), name.c_str(), 0) == 0 ||
           fnmatch(("xprtrdma_" + glob).c_str(), name.c_str(), 0) == 0;
}

} // namespace

std::set<size_t> events_matching(const Schema& schema, const std::vector<std::string>& globs) {
    std::set<size_t> events;
    for (const std::string& glob : globs) {
        bool matched = false;
        for (size_t event = 0; event < schema.size(); ++event) {
            if (!matches(glob, schema.name(event))) continue;
            events.insert(event);
            matched = true;
        }
        if (!matched)
            throw std::runtime_error("no event matches " + printable(glob) + ": see nfsrdma-stat list");
    }
    return events;
}

void follow(Reader& client, const Selection& selection,
            const std::function<bool(std::span<const Record>)>& take) {
    using namespace std::chrono;
    const std::set<size_t> events = events_matching(client.schema(), selection.globs);
    for (const size_t event : events) client.enable(event);
    // Only now, so that no call is seen with some of its events missing in the middle.
    client.skip_to_now();
    catch_signals();
    fmt::print(stderr, "following {} events of pid {}\n", events.size(), client.pid());

    const auto start = steady_clock::now();
    for (bool last = false; !last;) {
        last = is_time_to_stop(start, selection.seconds) || !client.client_is_alive();
        std::vector<Record> records = client.read_records();
        const bool is_idle = records.empty();
        std::erase_if(records, [&](const Record& record) {
            return record.event != lost_event && !events.contains(record.event);
        });
        if (std::ranges::count(records, lost_event, &Record::event) > 0) client.ask_for_names();
        if (!take(records)) return;
        if (is_idle && !last) sleep_until(steady_clock::now() + 10ms);
    }
}

Feed::Feed(Selection selection) : selection_(std::move(selection)) {
    if (is_recording(selection_.target)) {
        recording_.emplace(selection_.target);
    } else {
        client_ = find_client(selection_.target);
    }
}

void Feed::run(const std::function<void(const Record&)>& take, const std::function<void()>& after_batch) {
    if (client_) {
        follow(*client_, selection_, [&](std::span<const Record> records) {
            for (const Record& record : records) take(record);
            after_batch();
            return flush_output();
        });
        return;
    }
    const std::set<size_t> events = events_matching(schema(), selection_.globs);
    for (std::vector<Record> records; flush_output() && !(records = recording_->read_records()).empty();) {
        for (const Record& record : records) {
            if (record.event == lost_event || events.contains(record.event)) take(record);
        }
    }
}

} // namespace nfsrdma::trace
