// Processes on one client write parts of one file, fork, sync and die, while the disk fills. No write is made
// twice to one place, so the server shows which of them were lost, and someone must be told of each of those.
#include <list>

#include "tests/simulation/cluster/scenarios/scenario.hpp"

namespace nfsrdma::simulation::cluster {
namespace {

class Syncs final : public Scenario {
public:
    Syncs(Cluster& cluster, std::string directory)
        : Scenario(cluster, std::move(directory)),
          path_(directory_ + "/journal"),
          file_(disk_.add(path_, S_IFREG | 0666, 0, Blob(dice_.pick<size_t>({0, 20'000})))),
          site_(cluster.any_site()),
          percent_filling_(dice_.pick<size_t>({0, 15, 40})) {
        file_.may_run_out = true;
        for (size_t left = dice_.between(1, 4); left > 0; --left) {
            cluster.spawn_series(dice_.between(2, 3), [this]() -> Process& {
                return cluster_.spawn(site_, some_user(), true, std::bind_front(&Syncs::keep_journal, this));
            });
        }
    }

    void check_outcome() override { check_kept(steps_); }

private:
    // These times count the scenario's own steps.
    static constexpr uint64_t unfinished = UINT64_MAX;

    struct Write {
        uint64_t offset = 0;
        Blob data;
        uint32_t user = 0;
        size_t refusals = 0, refusals_of_user = 0; // before it
        uint64_t began = 0;
        uint64_t accepted = unfinished;
        bool is_checked = false;
    };
    // A sync that has told a living program of a loss, or still may.
    struct Report {
        uint64_t opened = 0; // which stands for its open file
        uint64_t began = 0;
        uint64_t ended = unfinished;
    };

    // Each open file hears of a loss once, and a later one only if nobody has yet.
    bool may_have_been_reported(const Write& write, uint64_t opened) const {
        return std::ranges::any_of(reports_, [&](const Report& report) {
            return report.ended > write.began && (report.opened == opened || report.began < opened);
        });
    }

    // For a time by which all that was accepted before has been committed, whatever anyone was told.
    void check_kept(uint64_t synced) {
        for (Write& write : writes_) {
            if (write.accepted > synced || std::exchange(write.is_checked, true)) continue;
            if (file_.refusals_by_user[write.user] != write.refusals_of_user) continue;
            check(file_.refusals == write.refusals ? "promise: data that was handed over is kept"
                                                   : "promise: one user's failure spares another's data",
                  holds_at(file_.stable, write.offset, write.data),
                  "data is lost that the server never refused");
        }
    }

    io::Task<void> keep_journal(Process& process) {
        CO_ASSIGN(const int fd, co_await process.open(path_, O_RDWR));
        const uint64_t opened = ++steps_;
        for (size_t left = dice_.between(1, 6); left > 0; --left) {
            CO_TRY(co_await process.rest(100us, 100us, 100ms));
            const size_t kind = dice_.below(10);
            if (dice_.percent(kind >= 7 ? 20 : 3)) cluster_.imperil(site_, process);
            if (kind <= 4) CO_TRY(co_await write_entry(process, fd));
            if (kind == 5) CO_TRY(co_await cluster_.fork(process));
            if (kind == 6) CO_TRY(co_await process.read(fd, 0, end_ + 1000));
            if (kind >= 7) CO_TRY(co_await sync(process, fd, opened, false));
        }
        // The library's exit would close the file too, and nobody would see the outcome.
        if (!process.host.has_kernel() || dice_.percent(70)) CO_TRY(co_await sync(process, fd, opened, true));
        co_return {};
    }

    io::Task<void> write_entry(Process& process, int fd) {
        const uint32_t user = process.thread.user.uid;
        if (dice_.percent(percent_filling_))
            cluster_.fill_disk(dice_.percent(50) ? std::optional(user) : std::nullopt);
        Write& write = writes_.emplace_back(
            Write{end_, some_bytes(), user, file_.refusals, file_.refusals_by_user[user], ++steps_});
        end_ += write.data.size();
        CO_ASSIGN(const bool is_accepted,
                  co_await unless_refused(file_, process.write(fd, write.offset, write.data)));
        if (is_accepted) write.accepted = ++steps_;
        co_return {};
    }

    io::Task<void> sync(Process& process, int fd, uint64_t opened, bool closes) {
        const uint64_t began = ++steps_;
        const auto report = reports_.insert(reports_.end(), {opened, began});
        const bool is_mere_close = closes && process.host.has_kernel();
        if (is_mere_close) reports_.erase(report);
        auto syncing = unless_refused(file_, closes ? process.close(fd) : process.fsync(fd));
        const io::TimePoint start = world_.now();
        const Result<bool> succeeded = co_await syncing;
        const bool has_heard = succeeded ? !*succeeded : process.thread.error_heard != 0;
        if (!is_mere_close && has_heard) report->ended = ++steps_;
        if (!is_mere_close && !has_heard) reports_.erase(report);
        CO_TRY(succeeded);
        check_kept(began);
        if (*succeeded) check_stable(opened, began, is_mere_close);
        if (*succeeded || closes) co_return {};

        world_.note("promise: a loss is reported by fsync");
        // The daemon waits only so long for the kernel to drop its pages.
        while (world_.now() >= start + 1s && process.host.is_invalidating())
            CO_TRY(co_await process.rest(50ms));
        co_return co_await check_reads(process, fd, began);
    }

    // Of the losses from before its open, a close need report none.
    void check_stable(uint64_t opened, uint64_t began, bool is_mere_close) const {
        for (const Write& write : writes_) {
            if (write.accepted > began || (is_mere_close && write.began < opened)) continue;
            if (may_have_been_reported(write, opened)) continue;
            const bool is_stable = holds_at(file_.stable, write.offset, write.data);
            if (is_mere_close) {
                check("promise: an honest close", is_stable, "a close succeeded after a lost write");
            } else {
                check("promise: an honest fsync", is_stable, "an fsync succeeded after a lost write");
            }
        }
    }

    io::Task<void> check_reads(Process& process, int fd, uint64_t synced) {
        // By index, since others add writes meanwhile.
        for (size_t left = writes_.size(); left > 0; --left) {
            const Write& write = writes_[left - 1];
            if (write.accepted > synced || holds_at(file_.cached, write.offset, write.data)) continue;
            CO_ASSIGN(const Blob found, co_await process.read(fd, write.offset, write.data.size()));
            check("promise: reads show what the server has after a loss", found != write.data,
                  "a read gave bytes that the server never took");
        }
        co_return {};
    }

    const std::string path_;
    DiskFile& file_;
    Site& site_;
    const size_t percent_filling_;
    uint64_t steps_ = 0;
    uint64_t end_ = 0;
    std::deque<Write> writes_;
    std::list<Report> reports_;
};

} // namespace

std::unique_ptr<Scenario> start_syncs(Cluster& cluster, std::string directory) {
    return std::make_unique<Syncs>(cluster, std::move(directory));
}

} // namespace nfsrdma::simulation::cluster
