#include "tests/simulation/cluster/cluster.hpp"

#include <fcntl.h>

#include "tests/simulation/cluster/server/servers.hpp"

namespace nfsrdma::simulation::cluster {
namespace {

constexpr pid_t first_process = 100;
constexpr io::Duration longest_storm = 2min;
constexpr io::Duration patience_in_calm = 30min;

Options choose_options(Dice& dice, bool is_version_4, bool is_mount) {
    // No owner's name is in this domain, so none is ever looked up on the host.
    Options options{
        .path = "/", .versions = {is_version_4 ? Version::v4_2 : Version::v3}, .domain = "invalid"};
    options.rsize = dice.pick<size_t>({4096, largest_transfer});
    options.wsize = dice.pick<size_t>({4096, largest_transfer});
    options.gather = is_mount || dice.percent(30);
    MountOptions& mount = options.mount;
    mount.allow_other = dice.percent(65);
    mount.readdirplus = dice.percent(80);
    if (dice.percent(20)) mount.lookup_cache = dice.pick({LookupCache::none, LookupCache::positive});
    if (dice.percent(20)) {
        const std::chrono::seconds lifetime(dice.below(2));
        mount.file_attributes = mount.directory_attributes = {lifetime, lifetime};
    }
    return options;
}

bool spend(size_t& left) {
    if (left == 0) return false;
    --left;
    return true;
}

io::Task<void> do_nothing(Process& /*process*/) {
    co_return {};
}

} // namespace

// NFSv3 has only a file's times to tell one content from the next, so there they are exact.
Cluster::Cluster(World& owner, std::span<const std::unique_ptr<rpc::Environment>> environments,
                 Crashes crashes)
    : world(owner),
      dice(owner.dice),
      is_version_4(dice.percent(65)),
      disk{owner, is_version_4 && dice.percent(30) ? io::Duration(4ms) : 1ns,
           dice.pick<io::Duration>({1ns, 2ms})},
      server([this] {
          if (!is_version_4) return make_nfs3_server(world, disk, dice.percent(70));
          const auto slots = dice.pick<uint32_t>({2, 16, 16});
          return make_nfs4_server(world, disk, slots, dice.percent(40));
      }()),
      crashes_(crashes),
      spare_environments_(environments.subspan(most_sites)),
      running_(owner.environment.loop),
      percent_onlookers_(dice.pick<size_t>({0, 30, 70})) {
    world.note(is_version_4 ? "clusters on NFSv4" : "clusters on NFSv3");
    const size_t mounts = dice.between(2, most_sites - 1);
    for (size_t number = 0; number <= mounts; ++number) {
        const bool is_mount = number < mounts;
        environments[number]->random.seed(dice.next());
        Site& site = sites.emplace_back(
            Site{.number = number, .options = choose_options(dice, is_version_4, is_mount)});
        HostSetup setup = set_up(site, *environments[number]);
        if (is_mount) {
            site.host = make_mount(std::move(setup), crashes != Crashes::none);
        } else {
            site.host = make_library_client(std::move(setup));
        }
    }
}

HostSetup Cluster::set_up(Site& site, rpc::Environment& environment) {
    auto line = std::make_unique<Line>(world, *server, site.number);
    site.line = line.get();
    return {world, environment, std::move(line), site.options, [this] { return disk.time_of_day(); }};
}

Process& Cluster::spawn(Site& site, uint32_t user, bool is_mortal, Process::Program program) {
    if (!site.host->serves_all_users()) user = first_user;
    const pid_t id = first_process + static_cast<pid_t>(processes_.size());
    Process& process = processes_.emplace_back(world, *site.host, id, rpc::Identity{user, user});
    process.is_mortal = is_mortal && site.host->has_kernel();
    world.note("processes", static_cast<uint64_t>(id), site.number);
    running_.spawn(process.run(std::move(program)));
    return process;
}

io::Task<void> Cluster::fork(Process& parent) {
    if (!parent.host.has_kernel()) co_return {};
    Process& child = processes_.emplace_back(parent, first_process + static_cast<pid_t>(processes_.size()));
    world.note("processes forked", static_cast<uint64_t>(child.thread.id));
    running_.spawn(child.run(do_nothing));
    if (dice.percent(50)) CO_TRY(co_await child.await_end());
    co_return {};
}

void Cluster::spawn_series(size_t count, std::function<Process&()> next) {
    running_.spawn(run_series(count, std::move(next)));
}

io::Task<void> Cluster::run_series(size_t count, std::function<Process&()> next) {
    for (; count > 0; --count) {
        co_await Pause(world, world.up_to(dice.percent(3) ? io::Duration(5s) : 500us));
        CO_TRY(co_await next().await_end());
    }
    co_return {};
}

void Cluster::attract_onlooker(Site& site, const std::string& path) {
    if (!dice.percent(percent_onlookers_)) return;
    Site& chosen = dice.percent(80) ? site : any_site();
    spawn(chosen, first_user, true, std::bind_front(&Cluster::look_on, this, path));
}

io::Task<void> Cluster::look_on(std::string path, Process& process) {
    constexpr size_t whole_file = size_t{32} << 10;
    CO_TRY(co_await process.rest(10us, 300us, 3ms));
    if (dice.percent(50)) process.thread.user.groups.push_back(Line::slow_group);
    const size_t manner = dice.below(9);
    if (manner == 0) co_return co_await process.list(path.substr(0, path.rfind('/')));
    if (manner <= 4) {
        for (size_t left = dice.between(1, 3); left > 0; --left) CO_TRY(co_await process.stat(path));
        co_return {};
    }
    CO_ASSIGN(const int fd, co_await process.open(path, O_RDONLY));
    for (size_t left = dice.between(1, 3); left > 0; --left) {
        if (manner == 5) CO_TRY(co_await process.fstat(fd));
        if (manner == 6 || manner == 7) CO_TRY(co_await process.read(fd, 0, whole_file));
        // It gets SIGBUS if the file is shorter.
        if (manner == 8) (void)co_await process.load(fd, dice.below(10'000), 1);
        if (dice.percent(20)) CO_TRY(co_await process.rest(30ms));
    }
    co_return {};
}

void Cluster::imperil(Site& site, Process& process) {
    if (!process.is_mortal || !is_stormy_) return;
    const io::Duration delay = world.up_to(dice.pick<io::Duration>({100us, 1ms, 50ms}));
    const io::Duration trouble = delay + outage();
    Line& line = *site.line;
    const auto begin_trouble = [&line, trouble, kind = dice.below(6)] {
        if (kind == 0) line.cut(trouble);
        if (kind == 1 || kind == 2) line.stall(kind == 1, trouble);
        if (kind == 3 || kind == 4) line.hold_up_next_call(trouble);
    };
    world.after(dice.percent(60) ? 0s : world.up_to(200us), begin_trouble);
    world.after(delay, [&process] { process.kill(); });
    if (dice.percent(25))
        world.after(delay + world.up_to(trouble - delay), [this, &line] {
            if (is_stormy_) line.cut(0s);
        });
}

void Cluster::fill_disk(std::optional<uint32_t> user) {
    if (!is_stormy_) return;
    world.note("faults: full disks", user.value_or(0));
    // With the restarts, still fewer new verifiers than make the client give up on a server.
    if (!user && dice.percent(60) && spend(commit_failures_left_)) return disk.refuse_next_commit();
    disk.fill(world.now() + world.up_to(dice.pick<io::Duration>({1ms, 20ms, 300ms})), user);
}

void Cluster::run() {
    const auto is_over = [this] { return running_.running() == 0; };
    start_faults();
    world.run_until(is_over, longest_storm);
    is_stormy_ = false;
    world.weather = {};
    world.before_event = nullptr;
    disk.make_room();
    world.run_until(is_over, patience_in_calm);
    for (const Process& process : processes_) {
        if (!process.has_ended())
            require(false, "with no more faults, there hangs one of the ",
                    fmt::format("{} (process {})", process.current_call(), process.thread.id));
    }
    for (Site& site : sites) site.host->unmount();
}

io::Duration Cluster::outage() {
    return world.up_to(dice.pick<io::Duration>({100us, 20ms, 500ms, 3s}));
}

// Each kind is off in some runs, so that the common ones do not always hide the rest.
void Cluster::start_faults() {
    const auto some = [this](size_t most) { return dice.percent(50) ? dice.between(1, most) : 0; };
    world.weather = {.late = some(40), .slow = some(5), .partial = some(20)};
    cuts_left_ = some(10);
    stalls_left_ = some(6);
    restarts_left_ = some(3);
    kills_left_ = some(8);
    signals_left_ = some(10);
    fills_left_ = some(8);

    reclaims_left_ = some(20);
    world.before_event = [this, events_per_fault = dice.pick<size_t>({10, 40, 150})] {
        if (dice.below(events_per_fault) == 0) strike();
        if (crashes_ != Crashes::none && dice.below(events_per_fault) == 0) crash_daemon(any_mount());
    };
}

void Cluster::strike() {
    Site& site = any_site();
    std::vector<Process*> alive;
    for (Process& process : processes_) {
        if (!process.has_ended()) alive.push_back(&process);
    }
    Process* process = alive.empty() ? nullptr : alive[dice.below(alive.size())];
    const size_t kind = dice.below(14);
    if (kind <= 1 && spend(cuts_left_)) {
        world.note("faults: connections cut", site.number);
        site.line->cut(dice.percent(30) ? outage() : 0s);
    } else if (kind == 2 && spend(stalls_left_)) {
        world.note("faults: connections stalled", site.number);
        const io::Duration time = outage();
        site.line->stall(dice.percent(50), time);
    } else if (kind == 3 && spend(restarts_left_)) {
        restart_server();
    } else if ((kind == 4 || kind == 5) && process != nullptr && process->is_mortal && spend(kills_left_)) {
        process->kill();
    } else if ((kind == 6 || kind == 7) && process != nullptr && spend(signals_left_)) {
        process->signal();
    } else if (kind == 8 && spend(fills_left_)) {
        fill_disk();
    } else if (kind > 8 && spend(reclaims_left_)) {
        world.note("faults: shortages of memory", site.number);
        site.host->reclaim_memory();
    }
}

void Cluster::crash_daemon(Site& site) {
    auto& mount = static_cast<MountHost&>(*site.host);
    if (spare_environments_.empty() || !mount.has_daemon()) return;
    const bool may_fail_calls = mount.has_changes_under_way();
    if (may_fail_calls ? crashes_ == Crashes::harmless : crashes_ == Crashes::any && dice.percent(80)) return;
    world.note(may_fail_calls ? "faults: daemons crashed amid changes" : "faults: daemons crashed",
               site.number);
    if (may_fail_calls) disk.count_loss_by_client(std::array{first_user, first_user + 1});
    rpc::Environment& environment = *spare_environments_.front();
    spare_environments_ = spare_environments_.subspan(1);
    environment.random.seed(dice.next());
    mount.crash(set_up(site, environment));
}

void Cluster::restart_server() {
    const io::Duration time = outage();
    for (Site& site : sites) site.line->cut(time);
    world.note("faults: restarts of the shared server");
    disk.restart();
    server->restart();
}

} // namespace nfsrdma::simulation::cluster
