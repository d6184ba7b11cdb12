#include "trace/stat/auditing.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "trace/registry.hpp"
#include "trace/stat/audit.hpp"
#include "trace/stat/output.hpp"
#include "trace/stat/signals.hpp"

namespace nfsrdma::trace {
namespace {

using namespace std::chrono;

// A client is audited from when it is found, so one that lives for less than this may be missed.
constexpr auto idle_pause = 40ms;
constexpr auto busy_pause = 5ms;

// With some of its events switched off, every call would look guilty. So this says why, and counts a loss.
bool give_up_if_overwritten(const Reader& client, Audit& checks) {
    if (client.is_intact()) return false;
    fmt::print(stderr, "{}: its ring was overwritten, and is audited no further\n", printable(client.id()));
    checks.take(lost_records(1, 0));
    return true;
}

struct Followed {
    Followed(const std::string& path, Findings& findings) : client(path), checks(client.schema(), findings) {}

    Reader client;
    Audit checks;
};

class Patrol {
public:
    void find_clients();
    // False if no client had written anything.
    bool read_clients();
    size_t clients() const { return clients_; }
    const Findings& findings() const { return findings_; }

private:
    void begin_following(const std::string& path);

    Findings findings_;
    size_t clients_ = 0;
    // By file. Null for a ring that is done with, but still there.
    std::map<std::string, std::unique_ptr<Followed>> rings_;
};

void Patrol::find_clients() {
    const std::vector<std::string> paths = ring_files();
    std::erase_if(
        rings_, [&](const auto& ring) { return !ring.second && std::ranges::count(paths, ring.first) == 0; });
    for (const std::string& path : paths) {
        if (rings_.contains(path)) continue;
        try {
            begin_following(path);
        } catch (const std::runtime_error&) {
            continue; // it is only starting, or has no room for a reader yet
        }
    }
}

void Patrol::begin_following(const std::string& path) {
    auto followed = std::make_unique<Followed>(path, findings_);
    Reader& client = followed->client;
    if (client.client_is_alive()) {
        for (const std::string& event : Audit::events()) client.enable(client.schema().number_of(event));
        client.skip_to_now();
        ++clients_;
    } else {
        followed.reset();
    }
    rings_.emplace(path, std::move(followed));
}

bool Patrol::read_clients() {
    bool is_busy = false;
    for (auto& [path, followed] : rings_) {
        if (!followed) continue;
        Reader& client = followed->client;
        const bool is_alive = client.client_is_alive();
        const std::vector<Record> records = client.read_records();
        if (give_up_if_overwritten(client, followed->checks)) {
            followed.reset();
            continue;
        }
        is_busy = is_busy || !records.empty();
        for (const Record& record : records) {
            for (const std::string& offence : followed->checks.take(record))
                fmt::print("{}\n", printable(client.id() + ": " + offence));
        }
        if (!is_alive) followed.reset();
    }
    return is_busy;
}

} // namespace

bool audit(Selection selection) {
    selection.globs = Audit::events();
    Feed feed(std::move(selection));
    Findings findings;
    Audit checks(feed.schema(), findings);
    bool has_given_up = false;
    const auto gives_up = [&] {
        has_given_up =
            has_given_up || (feed.client() != nullptr && give_up_if_overwritten(*feed.client(), checks));
        return has_given_up;
    };
    feed.run([&](const Record& record) {
        if (gives_up()) return;
        for (const std::string& offence : checks.take(record)) fmt::print("{}\n", printable(offence));
    });
    gives_up();
    fmt::print("{}\n", findings.summary());
    return findings.is_clean();
}

bool audit_all(std::optional<double> seconds) {
    catch_signals();
    Patrol patrol;
    patrol.find_clients();
    fmt::print(stderr, "following every client\n");
    const Time start = steady_clock::now();
    for (Time searched = start; !is_time_to_stop(start, seconds) && flush_output();) {
        const bool is_busy = patrol.read_clients();
        sleep_until(steady_clock::now() + (is_busy ? busy_pause : idle_pause));
        if (steady_clock::now() - searched < idle_pause) continue;
        searched = steady_clock::now();
        patrol.find_clients();
    }
    patrol.read_clients();
    fmt::print("{} clients, {}\n", patrol.clients(), patrol.findings().summary());
    return patrol.findings().is_clean();
}

} // namespace nfsrdma::trace
