#include "tests/simulation/cluster/history.hpp"

#include "tests/simulation/cluster/scenarios/scenario.hpp"

namespace nfsrdma::simulation::cluster {

Histories::Histories(World& world) : world_(world) {
    while (environments_.size() < Cluster::most_sites) {
        environments_.push_back(std::make_unique<rpc::Environment>(world.environment.loop));
        environments_.back()->warn = world.environment.warn;
    }
}

void Histories::run_one() {
    constexpr std::array kinds{start_appends, start_turns,       start_syncs,
                               start_kills,   start_replacement, start_access};
    Cluster cluster(world_, environments_);
    std::vector<std::unique_ptr<Scenario>> scenarios;
    for (size_t left = world_.dice.between(1, 3); left > 0; --left) {
        const size_t kind = world_.dice.below(kinds.size());
        world_.note("scenarios", kind);
        scenarios.push_back(kinds.at(kind)(cluster, fmt::format("/scenario{}", left)));
    }
    cluster.run();
    for (const auto& scenario : scenarios) scenario->check_outcome();
    world_.end();
}

} // namespace nfsrdma::simulation::cluster
