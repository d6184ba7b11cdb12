// Processes on any client take turns with one file, and each must find what the last one left. A turn is a
// lock, or else lasts from an open to its close, with the processes agreeing on their order by other means.
#include "tests/simulation/cluster/scenarios/scenario.hpp"

namespace nfsrdma::simulation::cluster {
namespace {

class Turns final : public Scenario {
public:
    Turns(Cluster& cluster, std::string directory)
        : Scenario(cluster, std::move(directory)),
          path_(directory_ + "/shared"),
          expected_(some_bytes()),
          file_(disk_.add(path_, S_IFREG | 0666, 0, expected_)),
          locks_(cluster.is_version_4 && dice_.percent(60)),
          is_flock_(dice_.percent(50)) {
        file_.may_run_out = true;
        const auto next = [this]() -> Process& {
            Site& site = cluster_.any_site();
            // Nothing but a lock tells the next one when a killed process's writes have ended.
            return cluster_.spawn(
                site, some_user(), locks_,
                std::bind_front(locks_ ? &Turns::lock_and_work : &Turns::open_and_work, this, &site));
        };
        for (size_t left = locks_ ? dice_.between(2, 3) : 1; left > 0; --left)
            cluster.spawn_series(locks_ ? dice_.between(1, 2) : dice_.between(3, 10), next);
    }

    void check_outcome() override { take_over(); }

private:
    struct Use {
        Site& site;
        Process& process;
        int fd;
        bool can_map;
    };

    bool is_known() const { return is_whole_ && file_.refusals == refusals_; }

    // After a kill or a refusal, whatever the server has is what must be found from then on.
    void take_over() {
        if (is_known()) {
            check("promise: a close or an unlock leaves the data stable",
                  file_.stable == expected_ && file_.cached == expected_,
                  "after a close or an unlock, the server has other data");
        }
        expected_ = file_.stable = file_.cached;
        is_whole_ = true;
        refusals_ = file_.refusals;
    }

    // A link that the process has just found absent, so that its kernel may try to create the file.
    io::Task<std::string> make_unexpected_name(Process& process) {
        const std::string name = fmt::format("{}/link{}", directory_, process.thread.id);
        const Result<uint64_t> found = co_await process.stat(name);
        require(!found && found.error().code() == ENOENT, "a name was found before it was made");
        Site& site = cluster_.any_site();
        Process& linker = cluster_.spawn(site, some_user(), false, std::bind_front(&Turns::link, this, name));
        CO_TRY(co_await linker.await_end());
        co_return name;
    }

    io::Task<void> link(std::string name, Process& process) {
        const size_t restarts = disk_.restarts;
        const Result<void> linked = co_await process.link(path_, name);
        co_return excuse_repeat(linked, restarts);
    }

    io::Task<void> open_and_work(Site* site, Process& process) {
        take_over();
        const bool writes = dice_.percent(70);
        const bool truncates = writes && dice_.percent(20);
        const bool is_direct = dice_.percent(10);
        std::string path = path_;
        if (dice_.percent(10)) {
            CO_ASSIGN(path, co_await make_unexpected_name(process));
        }
        cluster_.attract_onlooker(*site, path_);
        const int flags =
            (writes ? O_RDWR : O_RDONLY) | (truncates ? O_TRUNC : 0) | (is_direct ? O_DIRECT : 0);
        const bool may_create = path != path_ || dice_.percent(20);
        CO_ASSIGN(const int fd, co_await process.open(path, flags | (may_create ? O_CREAT : 0)));
        if (truncates) expected_.clear();
        const Use use{*site, process, fd, !is_direct};
        CO_TRY(co_await work(use, writes));
        cluster_.attract_onlooker(*site, path_);
        CO_TRY(co_await unless_refused(file_, process.close(fd)));
        co_return {};
    }

    io::Task<void> lock_and_work(Site* site, Process& process) {
        const bool is_direct = dice_.percent(30);
        CO_ASSIGN(const int fd, co_await process.open(path_, O_RDWR | (is_direct ? O_DIRECT : 0)));
        const Use use{*site, process, fd, !is_direct};
        for (size_t left = dice_.between(1, 3); left > 0; --left) {
            const bool writes = dice_.percent(75);
            CO_TRY(co_await process.rest(100us, 30ms));
            cluster_.attract_onlooker(*site, path_);
            CO_TRY(co_await process.lock(fd, writes ? LockType::exclusive : LockType::shared, is_flock_));
            check("promise: a lock keeps others out", !has_writer_ && (!writes || holders_ == 0),
                  "two processes hold one lock");
            take_over();
            ++holders_;
            has_writer_ = writes;
            const Result<void> worked = co_await work(use, writes);
            --holders_;
            has_writer_ = false;
            CO_TRY(worked);
            // The last one may leave it to the close.
            if (left > 1 || dice_.percent(70)) CO_TRY(co_await process.lock(fd, LockType::none, is_flock_));
        }
        CO_TRY(co_await unless_refused(file_, process.close(fd)));
        co_return {};
    }

    io::Task<void> work(const Use& use, bool writes) {
        use.site.line->hurry();
        if (dice_.percent(30)) CO_TRY(co_await use.process.rest(1ms));
        if (!writes || dice_.percent(80)) CO_TRY(co_await look(use));
        if (!writes) co_return {};
        if (dice_.percent(20)) CO_TRY(co_await use.process.rest(30ms));
        is_whole_ = false;
        for (size_t left = dice_.between(1, 3); left > 0 && file_.refusals == refusals_; --left) {
            cluster_.attract_onlooker(use.site, path_);
            if (dice_.percent(use.can_map ? 3 : 30)) cluster_.imperil(use.site, use.process);
            CO_ASSIGN(const bool is_done, co_await unless_refused(file_, change(use)));
            // It may have failed for an earlier turn's loss.
            if (!is_done) co_return {};
            if (dice_.percent(10)) CO_TRY(co_await cluster_.fork(use.process));
        }
        is_whole_ = true;
        if (dice_.percent(30)) CO_TRY(co_await look(use));
        co_return {};
    }

    io::Task<void> change(const Use& use) {
        constexpr size_t longest = 16'000;
        const size_t kind = dice_.below(4);
        if (kind == 0) {
            expected_.resize(dice_.below(std::min(longest, 2 * expected_.size() + 100)));
            co_return co_await use.process.ftruncate(use.fd, expected_.size());
        }
        const bool maps = kind == 1 && use.can_map && !expected_.empty();
        const size_t offset = dice_.below(std::min(longest, expected_.size() + (maps ? 0 : 100)));
        Blob data = some_bytes();
        if (maps) data.resize(std::min(data.size(), expected_.size() - offset));
        expected_.resize(std::max(expected_.size(), offset + data.size()));
        io::copy_bytes(data, &expected_[offset]);
        auto changing =
            maps ? use.process.store(use.fd, offset, data) : use.process.write(use.fd, offset, data);
        const Result<void> changed = co_await changing;
        // The part of the file that was mapped may have gone with refused data.
        const bool has_shrunk = !changed && changed.error().code() == EFAULT && file_.refusals != refusals_;
        co_return has_shrunk ? failure(ENOSPC) : changed;
    }

    io::Task<void> look(const Use& use) {
        const std::string_view promise =
            locks_ ? "promise: coherence under a lock" : "promise: close-to-open";
        const size_t manner = dice_.below(3);
        if (manner == 0) {
            CO_ASSIGN(const uint64_t size, co_await use.process.fstat(use.fd));
            if (is_known())
                check(
                    promise, size == expected_.size(),
                    locks_ ? "a stale size was found under a lock" : "a stale size was found after an open");
            co_return {};
        }
        auto reading = manner == 1 && use.can_map ? use.process.load(use.fd, 0, expected_.size())
                                                  : use.process.read(use.fd, 0, expected_.size() + 100);
        const Result<Blob> found = co_await reading;
        if (!found && (found.error().code() != EFAULT || use.process.thread.is_killed))
            co_return found.error();
        if (is_known())
            check(promise, found && *found == expected_,
                  locks_ ? "stale data was found under a lock" : "stale data was found after an open");
        co_return {};
    }

    const std::string path_;
    Blob expected_;
    DiskFile& file_;
    const bool locks_;
    const bool is_flock_;
    bool is_whole_ = true; // no change has been left half done
    size_t refusals_ = 0;  // by the start of the turn
    size_t holders_ = 0;
    bool has_writer_ = false;
};

} // namespace

std::unique_ptr<Scenario> start_turns(Cluster& cluster, std::string directory) {
    return std::make_unique<Turns>(cluster, std::move(directory));
}

} // namespace nfsrdma::simulation::cluster
