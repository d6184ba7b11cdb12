// Histories in which two or three mounts and a client of the library share one server.
#pragma once

#include "tests/simulation/world.hpp"

namespace nfsrdma::simulation::cluster {

// One serves many runs, since it has an Environment for each client.
class Histories : io::NonMovable {
public:
    explicit Histories(World& world);

    // Whichever the world's dice decide.
    void run_one(bool crashes_daemons);

private:
    World& world_;
    std::vector<std::unique_ptr<rpc::Environment>> environments_;
};

} // namespace nfsrdma::simulation::cluster
