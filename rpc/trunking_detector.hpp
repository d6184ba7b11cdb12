// Lets each new connection of a client with several paths carry calls, once it is known to reach the same
// server.
#pragma once

#include <set>

#include "rpc/client.hpp"

namespace nfsrdma::rpc {

class TrunkingDetector : io::NonMovable {
public:
    enum class Verdict : uint8_t { same_server, another_server, not_yet_known };
    // Its calls must name the path as their only one. It is cancelled if it takes too long.
    using Check = std::function<io::Task<Verdict>(Path& path)>;

    TrunkingDetector(Client& client, Check check)
        : client_(client), check_(std::move(check)), tasks_(client.environment().loop) {}

    // Fails if a path that is up now leads to another server. Later, such a path is only reported and
    // quarantined.
    io::Task<void> start();
    // Must end before anything that the check uses is destroyed.
    io::Task<void> stop();

private:
    io::Task<void> watch(Path& path);
    Verdict conclude(const Path& path, const Result<Verdict>& checked) const;
    void refuse(Path& path);

    Client& client_;
    Check check_;
    io::TaskGroup tasks_;
    std::vector<io::Cancellation*> check_limits_; // of the checks in progress
    std::set<const Path*> proven_;
    std::set<const Path*> refused_; // and reported
    bool must_stop_ = false;
    bool has_started_ = false;
    std::optional<Error> refusal_;
};

} // namespace nfsrdma::rpc
