#include "tests/simulation/cluster/history.hpp"

#include "tests/simulation/cluster/scenarios/scenario.hpp"

namespace nfsrdma::simulation::cluster {

Histories::Histories(World& world) : world_(world) {
    while (environments_.size() < Cluster::most_sites + Cluster::most_crashes) {
        environments_.push_back(std::make_unique<rpc::Environment>(world.environment.loop));
        environments_.back()->warn = world.environment.warn;
    }
}

void Histories::run_one(bool crashes_daemons) {
    constexpr std::array kinds{start_appends, start_turns,       start_syncs,
                               start_kills,   start_replacement, start_access};
    // These two allow for calls that fail, and check that each loss is reported.
    constexpr std::array<size_t, 3> kinds_with_losses{0, 2, 2};
    const Crashes crashes =
        !crashes_daemons ? Crashes::none : world_.dice.pick({Crashes::harmless, Crashes::any});
    Cluster cluster(world_, environments_, crashes);
    std::vector<std::unique_ptr<Scenario>> scenarios;
    for (size_t left = world_.dice.between(1, 3); left > 0; --left) {
        const size_t kind = crashes == Crashes::any
                                ? kinds_with_losses.at(world_.dice.below(kinds_with_losses.size()))
                                : world_.dice.below(kinds.size());
        world_.note("scenarios", kind);
        scenarios.push_back(kinds.at(kind)(cluster, fmt::format("/scenario{}", left)));
    }
    cluster.run();
    for (const auto& scenario : scenarios) scenario->check_outcome();
    world_.end();
}

} // namespace nfsrdma::simulation::cluster
