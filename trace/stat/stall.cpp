#include "trace/stat/stall.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "trace/stat/advice.hpp"
#include "trace/stat/output.hpp"

namespace nfsrdma::trace {
namespace {

std::string waiters(uint64_t count, std::string_view kind) {
    return count == 1 ? fmt::format("1 {} waits", kind) : fmt::format("{} {}s wait", count, kind);
}

class Finder {
public:
    Finder(const Evidence& evidence, const Sample& sample)
        : evidence_(evidence),
          sample_(sample),
          requests_(sample.client.requests_in_progress -
                    std::min(sample.client.requests_in_progress, sample.client.requests_awaiting_locks)),
          has_nothing_ended_(evidence.calls == 0 && evidence.requests == 0) {}

    // Each of these makes calls wait for the later ones too.
    std::optional<Stall> find() const {
        if (evidence_.is_stopped) return of_stopped_client();
        if (sum(&PathSample::calls_awaiting_connection) > 0) return of_outage();
        if (sum(&PathSample::calls_overdue) > 0) return of_silent_server(&PathSample::calls_overdue);
        if (sum(&PathSample::calls_awaiting_ticket) > 0)
            return of_calls(Cause::ticket, &PathSample::calls_awaiting_ticket, "for Kerberos",
                            advice_on(Cause::ticket, evidence_));
        if (has_nothing_ended_ && sum(&PathSample::calls_in_flight) > 0)
            return of_silent_server(&PathSample::calls_in_flight);
        if (has_nothing_ended_ && requests_ > 0) return of_requests_without_calls();
        if (sample_.client.requests_awaiting_locks > 0) return of_locks();
        return std::nullopt;
    }

private:
    using Level = uint64_t PathSample::*;

    uint64_t sum(Level level) const {
        uint64_t total = 0;
        for (const PathSample& path : sample_.paths) total += path.*level;
        return total;
    }

    bool is_cut_off() const {
        return std::ranges::none_of(sample_.paths, [](const PathSample& path) {
            return path.role == PathRole::mounted && path.state == PathState::connected;
        });
    }

    Stall of_calls(Cause cause, Level level, std::string_view for_what, const std::string& remedy) const {
        Stall stall{.cause = cause, .calls = sum(level), .requests = requests_};
        for (const PathSample& path : sample_.paths) {
            if (path.*level > 0) stall.longest_ns = std::max(stall.longest_ns, path.oldest_call_nanoseconds);
        }
        stall.is_bottleneck =
            evidence_.calls == 0 || stall.longest_ns > std::ranges::max(evidence_.nanoseconds);
        stall.description = fmt::format("{} {}", waiters(stall.calls, "call"), for_what);
        if (stall.longest_ns > 0)
            stall.description += ", the oldest for " + brief_time(static_cast<double>(stall.longest_ns));
        if (requests_ > 0)
            stall.description += fmt::format(", and {} for the mount", waiters(requests_, "request"));
        stall.description += ". " + remedy;
        return stall;
    }

    Stall of_outage() const {
        Stall stall =
            of_calls(Cause::connection, &PathSample::calls_awaiting_connection, "for a connection",
                     "Check the server and the network; nfsrdma-stat dump says why each attempt failed." +
                         paths_that_are_down(evidence_));
        if (is_cut_off()) {
            stall.is_bottleneck = true;
            stall.description.insert(0, "This is an outage: the server cannot be reached. ");
        }
        return stall;
    }

    Stall of_silent_server(Level level) const {
        std::string data_servers;
        for (const PathSample& path : sample_.paths) {
            if (path.role == PathRole::data_server && path.*level > 0)
                data_servers += fmt::format("Data server {} does not answer. ", printable(path.peer));
        }
        return of_calls(
            Cause::wire, level, "for the server's reply",
            data_servers +
                "The connection is up, so the server is stuck or overloaded, or the network has begun to "
                "drop everything." +
                paths_that_are_down(evidence_));
    }

    // NFSv4 makes no call while it waits for a user's context, or for its session's recovery.
    Stall of_requests_without_calls() const {
        const Cause cause = is_cut_off()              ? Cause::connection
                            : evidence_.uses_kerberos ? Cause::ticket
                                                      : Cause::held;
        return {cause,
                0,
                requests_,
                0,
                true,
                fmt::format("{}, with no call on its way. {}", waiters(requests_, "request"),
                            advice_on(cause, evidence_))};
    }

    Stall of_locks() const {
        const uint64_t requests = sample_.client.requests_awaiting_locks;
        const auto is_of_locks = [](const auto& item) {
            return item.first.find("LOCK") != std::string::npos;
        };
        const bool has_only_asked_again = evidence_.metadata_calls() == evidence_.calls &&
                                          std::ranges::all_of(evidence_.metadata, is_of_locks);
        return {Cause::locks,
                0,
                requests,
                0,
                has_only_asked_again,
                fmt::format("{} for a file lock. {}", waiters(requests, "request"),
                            advice_on(Cause::locks, evidence_))};
    }

    Stall of_stopped_client() const {
        const uint64_t requests = requests_ + evidence_.requests_in_kernel.value_or(0);
        return {evidence_.is_mount ? Cause::queue : Cause::client,
                0,
                requests,
                0,
                true,
                fmt::format(
                    "The client's process is stopped{}. Let it go on: kill -CONT {}, or detach its debugger.",
                    requests > 0 ? ", and " + waiters(requests, "request") : "", evidence_.pid)};
    }

    const Evidence& evidence_;
    const Sample& sample_;
    uint64_t requests_; // but for those that wait for locks
    bool has_nothing_ended_;
};

} // namespace

std::optional<Stall> stall_in(const Evidence& evidence) {
    return evidence.counters ? Finder(evidence, *evidence.counters).find() : std::nullopt;
}

} // namespace nfsrdma::trace
