// Turns options into the transports of a client's paths.
#pragma once

#include "lib/core/options.hpp"
#include "rpc/environment.hpp"
#include "rpc/transport.hpp"
#include "xprtrdma/verbs/devices.hpp"

namespace nfsrdma {

struct Servers {
    std::vector<io::Address> addresses;
    // With more addresses than connections, each client starts elsewhere, so that a cluster uses them all.
    // Its threads all start at the same one.
    size_t rotation = 0;
};

// Path N goes from local address N to server N, each list repeating as need be. `devices` outlives the
// transports.
Result<std::vector<std::unique_ptr<rpc::Transport>>> make_transports(rpc::Environment& environment,
                                                                     rdma::verbs::Devices& devices,
                                                                     const Options& options,
                                                                     const Servers& servers);

} // namespace nfsrdma
