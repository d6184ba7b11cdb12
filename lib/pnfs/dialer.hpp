// How connections to data servers are made, which depends on the mount's transport and security.
#pragma once

#include "lib/config/options.hpp"
#include "rpc/client.hpp"

namespace nfsrdma::pnfs {

struct Endpoint {
    Protocol protocol = Protocol::tcp;
    io::Address address;
    bool operator==(const Endpoint&) const = default;
};

class Connection : io::NonMovable {
public:
    virtual ~Connection() = default;
    virtual rpc::Client& client() = 0;
    // It must end before the connection is destroyed.
    virtual io::Task<void> close() = 0;
};

class Dialer : io::NonMovable {
public:
    virtual ~Dialer() = default;
    // Its calls are as secure as the mount's, and fail rather than wait for a server that is down.
    virtual io::Task<std::unique_ptr<Connection>> dial(Endpoint endpoint, Version version) = 0;
    virtual size_t most_connections() const = 0;
};

// The mount's, changed for a server that the client can do without.
inline rpc::RetryPolicy for_data_server(rpc::RetryPolicy policy) {
    policy.soft_error = ETIMEDOUT;
    policy.retransmissions = 0;
    policy.max_reconnect_attempts = 1;
    policy.max_attempts = 3;
    policy.role = trace::PathRole::data_server;
    return policy;
}

} // namespace nfsrdma::pnfs
