// One simulated server, and the routes to it.
#pragma once

#include "tests/simulation/provider.hpp"
#include "tests/simulation/responder.hpp"
#include "xprtrdma/transport.hpp"

namespace nfsrdma::simulation {

struct Host {
    Fabric& fabric;
    Storage& storage;
    Service& service;
};

inline std::unique_ptr<rpc::Transport> make_transport(Fabric& fabric, uint32_t route,
                                                      const io::Address& address,
                                                      const rdma::Settings& settings) {
    const rdma::ProviderChoice choice{
        "simulated", [&fabric, route] { return std::make_unique<StrictProvider>(fabric, route); }};
    return std::make_unique<rdma::Transport>(fabric.world.environment, address, settings,
                                             std::vector{choice});
}

} // namespace nfsrdma::simulation
