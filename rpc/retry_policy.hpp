// Which path a client's calls take, and how long it keeps trying.
#pragma once

#include <algorithm>
#include <chrono>
#include <optional>

#include "trace/counters.hpp"

namespace nfsrdma::rpc {

enum class PathPolicy : uint8_t { least_in_flight, round_robin, lowest_latency };

// How long a call that was cut off is taken to be able to run: as long as Linux's server remembers one.
inline constexpr std::chrono::minutes lost_copy_lifetime{2};

struct RetryPolicy {
    // As nfs(5) says, each timeout adds `timeout` to the next, up to ten minutes.
    std::chrono::nanoseconds timeout_after(unsigned timeouts) const {
        const std::chrono::nanoseconds longest =
            std::max<std::chrono::nanoseconds>(timeout, std::chrono::minutes(10));
        return timeouts < longest / timeout ? timeout * (timeouts + 1) : longest;
    }
    // How long a soft mount's call may take, with all its retransmissions.
    std::chrono::nanoseconds patience() const {
        std::chrono::nanoseconds total{};
        for (unsigned timeouts = 0; timeouts <= retransmissions; ++timeouts) total += timeout_after(timeouts);
        return total;
    }

    // Its connections are not what the client is said to be using.
    bool is_auxiliary() const { return role != trace::PathRole::mounted; }

    // A call unanswered for this long is sent again, on a new connection.
    std::chrono::nanoseconds timeout = std::chrono::seconds(60);
    // What a call fails with when patience() is over. Unset for a hard mount.
    std::optional<int> soft_error;
    unsigned retransmissions = 2;
    std::chrono::nanoseconds connect_timeout = std::chrono::seconds(10);
    // In a row, after which a path is closed. Unset for no limit.
    std::optional<unsigned> max_reconnect_attempts;
    // Of one call. A proxy whose server is down may accept every connection, only to end it.
    std::optional<unsigned> max_attempts;
    PathPolicy path_policy = PathPolicy::least_in_flight;
    // Whether a call that only prefers its source address may leave it, at the risk that its first copy
    // lands after a later write.
    bool writes_may_move = false;
    trace::PathRole role = trace::PathRole::mounted;
};

} // namespace nfsrdma::rpc
