// The real client on a simulated line: as a mount under the model of the kernel, or as the library.
#pragma once

#include "lib/config/options.hpp"
#include "lib/proto/attributes.hpp"
#include "rpc/transport.hpp"
#include "tests/simulation/cluster/thread.hpp"

namespace nfsrdma::simulation::cluster {

struct HostSetup {
    World& world;
    rpc::Environment& environment;
    std::unique_ptr<rpc::Transport> transport;
    Options options; // with one version
    std::function<Time()> time_of_day;
};

std::unique_ptr<Host> make_mount(HostSetup setup);
std::unique_ptr<Host> make_library_client(HostSetup setup);

} // namespace nfsrdma::simulation::cluster
