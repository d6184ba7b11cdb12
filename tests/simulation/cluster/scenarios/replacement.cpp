// One client replaces a file by rename while processes there and elsewhere read it, and removes files that it
// has open.
#include "tests/simulation/cluster/scenarios/scenario.hpp"

namespace nfsrdma::simulation::cluster {
namespace {

class Replacement final : public Scenario {
public:
    Replacement(Cluster& cluster, std::string directory)
        : Scenario(cluster, std::move(directory)),
          path_(directory_ + "/current"),
          site_(cluster.any_site()),
          versions_{some_bytes()} {
        disk_.add(path_, S_IFREG | 0666, Cluster::first_user, versions_.front());
        cluster.spawn_series(dice_.between(2, 5), [this]() -> Process& {
            return cluster_.spawn(site_, Cluster::first_user, false,
                                  std::bind_front(&Replacement::publish, this));
        });
        cluster.spawn_series(dice_.below(3), [this]() -> Process& {
            return cluster_.spawn(site_, some_user(), true, std::bind_front(&Replacement::use_removed, this));
        });
    }

    void check_outcome() override {
        const auto is_silly = [](const auto& entry) { return entry.first.starts_with(".nfs"); };
        if (!has_repeated_change())
            check("promise: a removed file goes at its last close",
                  std::ranges::none_of(disk_.at(directory_)->entries, is_silly), "a removed file has stayed");
    }

private:
    // After a restart the server may run a change twice, and the client then takes it to have failed.
    bool has_repeated_change() const {
        return has_repeated_change_ || (!changes_.empty() && *changes_.begin() != disk_.restarts);
    }

    io::Task<void> change_name(io::Task<void> call) {
        const size_t restarts = disk_.restarts;
        const auto change = changes_.insert(restarts);
        const Result<void> outcome = co_await call;
        changes_.erase(change);
        has_repeated_change_ = has_repeated_change_ || disk_.restarts != restarts;
        co_return excuse_repeat(outcome, restarts);
    }

    void attract_readers() {
        for (size_t left = dice_.below(3); left > 0; --left) {
            Site& site = dice_.percent(70) ? site_ : cluster_.any_site();
            cluster_.spawn(site, some_user(), true,
                           std::bind_front(&Replacement::read, this, &site == &site_));
        }
    }

    io::Task<void> publish(Process& process) {
        const size_t version = versions_.size();
        const std::string draft = fmt::format("{}/draft{}", directory_, version);
        const std::string backup = fmt::format("{}/backup{}", directory_, version);
        const bool keeps_backup = dice_.percent(20);
        const bool closes_first = dice_.percent(70);
        const size_t restarts_before_draft = disk_.restarts;
        attract_readers();
        CO_ASSIGN(const int fd,
                  co_await process.open(draft, O_WRONLY | O_CREAT | (dice_.percent(50) ? O_EXCL : 0)));
        CO_TRY(co_await process.write(fd, 0, versions_.emplace_back(some_bytes())));
        if (closes_first) CO_TRY(co_await process.close(fd));
        if (keeps_backup) CO_TRY(co_await change_name(process.link(path_, backup)));

        attract_readers();
        const size_t restarts = disk_.restarts;
        if (!closes_first) uncommitted_[version] = restarts_before_draft;
        CO_TRY(co_await change_name(process.rename(draft, path_)));
        if (!is_in_doubt(version) && disk_.restarts == restarts)
            check("promise: a rename first sends what was written",
                  disk_.at(path_)->cached == versions_[version],
                  "a rename published a file without its data");
        published_ = version;
        attract_readers();
        if (keeps_backup) CO_TRY(co_await change_name(process.unlink(backup)));
        if (!closes_first) CO_TRY(co_await process.close(fd));

        co_return {};
    }

    // A file that was renamed before its close lacks its data for a while after a restart.
    bool is_in_doubt(size_t oldest) const {
        return std::ranges::any_of(uncommitted_, [&](const auto& item) {
            return item.first >= oldest && item.second != disk_.restarts;
        });
    }

    io::Task<Blob> read_whole(Process& process) {
        CO_ASSIGN(const int fd, co_await process.open(path_, O_RDONLY));
        if (dice_.percent(50)) CO_TRY(co_await process.rest(1ms, 20ms));
        if (dice_.percent(60)) co_return co_await process.read(fd, 0, 10'000);
        CO_ASSIGN(const uint64_t size, co_await process.fstat(fd));
        co_return co_await process.load(fd, 0, size);
    }

    // Nothing keeps a file alive for the readers on other clients.
    io::Task<void> read(bool is_local, Process& process) {
        CO_TRY(co_await process.rest(50us, 500us, 3ms));
        // A slow reader's repeated walk meets the next rename.
        if (dice_.percent(30)) process.thread.user.groups.push_back(Line::slow_group);
        const size_t oldest = published_;
        const Result<Blob> found = co_await read_whole(process);
        if (process.thread.is_killed) co_return {};
        const bool is_gone = !found && (found.error().code() == ESTALE || found.error().code() == EFAULT);
        if (is_local && !has_repeated_change())
            check("promise: a file that this client replaces stays usable", !is_gone,
                  "a reader lost a file that its own client replaced");
        if (is_gone) co_return {};
        CO_TRY(found);
        if (!is_in_doubt(oldest))
            check("promise: an open finds the old file or the new",
                  std::ranges::count(std::span(versions_).subspan(oldest), *found) > 0,
                  "an open found neither the old file nor the new");
        co_return {};
    }

    io::Task<void> use_removed(Process& process) {
        const std::string path = fmt::format("{}/scratch{}", directory_, process.thread.id);
        const Blob data = some_bytes();
        CO_ASSIGN(const int fd, co_await process.open(path, O_RDWR | O_CREAT));
        CO_TRY(co_await change_name(process.unlink(path)));
        const Result<void> written = co_await process.write(fd, 0, data);
        const Result<Blob> found = co_await process.read(fd, 0, data.size());
        if (!process.thread.is_killed && !has_repeated_change())
            check("promise: a file that this client removes stays usable", written && found && *found == data,
                  "a process lost an open file that it had removed");
        co_return {};
    }

    const std::string path_;
    Site& site_;
    std::vector<Blob> versions_;
    size_t published_ = 0;
    std::multiset<size_t> changes_; // in progress, by the restarts before each
    bool has_repeated_change_ = false;

    std::map<size_t, size_t>
        uncommitted_; // versions renamed before their close, and the restarts before each
};

} // namespace

std::unique_ptr<Scenario> start_replacement(Cluster& cluster, std::string directory) {
    return std::make_unique<Replacement>(cluster, std::move(directory));
}

} // namespace nfsrdma::simulation::cluster
