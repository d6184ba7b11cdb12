// Turns options into the transports of a client's paths.
#pragma once

#include "lib/core/options.hpp"
#include "rpc/environment.hpp"
#include "rpc/transport.hpp"
#include "xprtrdma/verbs/devices.hpp"

namespace nfsrdma {

// Path N goes from local address N to server N, each list repeating as need be. `devices` outlives the
// transports.
Result<std::vector<std::unique_ptr<rpc::Transport>>> make_transports(rpc::Environment& environment,
                                                                     rdma::verbs::Devices& devices,
                                                                     const Options& options,
                                                                     std::span<const io::Address> servers);

} // namespace nfsrdma
