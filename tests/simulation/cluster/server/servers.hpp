// The two versions of the server that several clients share.
#pragma once

#include "tests/simulation/cluster/server/network.hpp"

namespace nfsrdma::simulation::cluster {

std::unique_ptr<Server> make_nfs3_server(World& world, Disk& disk, bool shows_acls);
std::unique_ptr<Server> make_nfs4_server(World& world, Disk& disk, uint32_t slots, bool delegates);

} // namespace nfsrdma::simulation::cluster
