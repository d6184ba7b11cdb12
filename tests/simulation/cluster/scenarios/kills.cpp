// A process is killed while it changes a file, often in an outage. Its successor then writes a file of that
// name.
#include "tests/simulation/cluster/scenarios/scenario.hpp"

namespace nfsrdma::simulation::cluster {
namespace {

class Kills final : public Scenario {
public:
    Kills(Cluster& cluster, std::string directory) : Scenario(cluster, std::move(directory)) {
        disk_.observers.emplace_back(std::bind_front(&Kills::on_change, this));
        for (size_t left = dice_.between(2, 5); left > 0; --left) {
            const Round& round = rounds_.emplace_back(
                Round{&cluster.any_mount(), fmt::format("{}/file{}", directory_, left), some_bytes()});
            disk_.add(round.path, S_IFREG | 0666, Cluster::first_user, some_bytes());
        }
        cluster.spawn_task(run());
    }

    void check_outcome() override {
        for (const Round& round : rounds_) {
            if (!round.victim->died()) continue;
            const DiskFile* file = disk_.at(round.path);
            check("promise: a dead caller's change comes before its successor's",
                  file != nullptr && file->stable == round.contents,
                  "a dead caller's change undid a later one");
        }
    }

private:
    struct Round {
        Site* site;
        std::string path;
        Blob contents;
        Process* victim = nullptr;
    };

    // A group of its own tells the server which calls are the victim's.
    static uint32_t group_of(const Process& victim) {
        return 50'000 + static_cast<uint32_t>(victim.thread.id);
    }

    // The client itself still has to remove a name under which it kept an open file.
    void on_change(const Origin& origin, const DiskFile& /*changed*/, std::string_view name) const {
        for (const Round& round : rounds_) {
            if (round.victim == nullptr || !round.victim->died() || name.starts_with(".nfs")) continue;
            if (std::ranges::count(origin.user.groups, group_of(*round.victim)) == 0) continue;
            check("promise: a change that runs after its caller's death was sent before",
                  origin.sent <= *round.victim->died(), "a change was sent after its caller's death");
        }
    }

    io::Task<void> run() {
        for (Round& round : rounds_) {
            co_await Pause(world_);
            round.victim = &cluster_.spawn(*round.site, Cluster::first_user, true,
                                           std::bind_front(&Kills::change, this, &round));
            round.victim->thread.user.groups.push_back(group_of(*round.victim));
            CO_TRY(co_await round.victim->await_end());
            Process& successor = cluster_.spawn(*round.site, Cluster::first_user, false,
                                                std::bind_front(&Kills::write_anew, &round));
            CO_TRY(co_await successor.await_end());
        }
        co_return {};
    }

    io::Task<void> change(const Round* round, Process& process) {
        const std::string& path = round->path;
        const size_t kind = dice_.below(6);
        int fd = -1;
        if (kind < 2) {
            CO_ASSIGN(fd, co_await process.open(path, O_WRONLY | O_DIRECT));
        } else {
            CO_TRY(co_await process.stat(path));
        }
        cluster_.imperil(*round->site, process);
        const size_t restarts = disk_.restarts;
        Result<void> outcome;
        if (kind == 0) outcome = co_await process.write(fd, 0, some_bytes());
        if (kind == 1) outcome = co_await process.ftruncate(fd, 1);
        if (kind == 2) outcome = co_await process.unlink(path);
        if (kind == 3) outcome = co_await process.truncate(path, 0);
        if (kind == 4) outcome = co_await process.rename(path, path + ".old");
        if (kind == 5) CO_TRY(co_await process.open(path, O_WRONLY | O_TRUNC));
        co_return excuse_repeat(outcome, restarts);
    }

    static io::Task<void> write_anew(const Round* round, Process& process) {
        CO_ASSIGN(const int fd, co_await process.open(round->path, O_WRONLY | O_CREAT | O_TRUNC));
        CO_TRY(co_await process.write(fd, 0, round->contents));
        co_return co_await process.close(fd);
    }

    std::deque<Round> rounds_;
};

} // namespace

std::unique_ptr<Scenario> start_kills(Cluster& cluster, std::string directory) {
    return std::make_unique<Kills>(cluster, std::move(directory));
}

} // namespace nfsrdma::simulation::cluster
