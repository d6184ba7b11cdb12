// One server, the clients that share it and their processes, and what can befall them.
#pragma once

#include "tests/simulation/cluster/hosts.hpp"
#include "tests/simulation/cluster/process.hpp"
#include "tests/simulation/cluster/server/network.hpp"

namespace nfsrdma::simulation::cluster {

// A client, and its way to the server.
struct Site {
    size_t number = 0;
    Line* line = nullptr;
    std::unique_ptr<Host> host;
    Options options;
};

// Which of its mounts' daemons may crash: none, those that no program's call would fail for, or any.
enum class Crashes : uint8_t { none, harmless, any };

class Cluster : io::NonMovable {
public:
    // Whoever has mounted a mount that serves only one user.
    static constexpr uint32_t first_user = 1000;
    static constexpr size_t most_sites = 4;
    static constexpr size_t most_crashes = 6;

    // Chooses the server and its clients, and mounts. There is an environment for each possible site, and
    // then for each crash.
    Cluster(World& owner, std::span<const std::unique_ptr<rpc::Environment>> environments, Crashes crashes);

    Site& any_site() { return sites[dice.below(sites.size())]; }
    Site& any_mount() { return sites[dice.below(sites.size() - 1)]; }

    // A process of the library is never killed: that would end its client too.
    Process& spawn(Site& site, uint32_t user, bool is_mortal, Process::Program program);
    // A child that closes its copies of the parent's descriptors, as at an exec.
    io::Task<void> fork(Process& parent);
    // Runs `count` processes from `next`, each once the one before has ended.
    void spawn_series(size_t count, std::function<Process&()> next);
    void spawn_task(io::Task<void> task) { running_.spawn(std::move(task)); }
    // Perhaps starts a process that only looks at this file, which must go on existing.
    void attract_onlooker(Site& site, const std::string& path);

    // Kills the process soon, if it is mortal, and perhaps holds up its calls meanwhile.
    void imperil(Site& site, Process& process);
    // For a while, for one user or for all.
    void fill_disk(std::optional<uint32_t> user = {});

    // Runs the processes through a time of faults, and then to their ends, and unmounts.
    void run();

    World& world;
    Dice& dice;
    const bool is_version_4; // only then are there locks
    Disk disk;
    const std::unique_ptr<Server> server;
    std::deque<Site> sites; // the library's is last

private:
    io::Task<void> run_series(size_t count, std::function<Process&()> next);
    io::Task<void> look_on(std::string path, Process& process);
    io::Duration outage();
    void start_faults();
    void strike();
    void restart_server();
    void crash_daemon(Site& site);
    HostSetup set_up(Site& site, rpc::Environment& environment);

    const Crashes crashes_;
    std::span<const std::unique_ptr<rpc::Environment>> spare_environments_;
    std::deque<Process> processes_;
    io::TaskGroup running_;
    bool is_stormy_ = true;
    size_t percent_onlookers_;
    size_t cuts_left_ = 0, stalls_left_ = 0, restarts_left_ = 0, kills_left_ = 0, signals_left_ = 0,
           fills_left_ = 0, reclaims_left_ = 0;
    size_t commit_failures_left_ = 3;
};

} // namespace nfsrdma::simulation::cluster
