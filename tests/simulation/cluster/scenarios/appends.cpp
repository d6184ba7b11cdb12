// Writers append to one log while others look at it: from any client under a lock, or from one mount without.
#include "tests/simulation/cluster/scenarios/scenario.hpp"

namespace nfsrdma::simulation::cluster {
namespace {

class Appends final : public Scenario {
public:
    Appends(Cluster& cluster, std::string directory)
        : Scenario(cluster, std::move(directory)),
          path_(directory_ + "/log"),
          log_(disk_.add(path_, S_IFREG | 0666)),
          only_site_(cluster.is_version_4 && dice_.percent(85) ? nullptr : &cluster.any_mount()),
          is_flock_(dice_.percent(50)),
          has_slow_onlookers_(dice_.percent(40)),
          percent_rwf_append_(only_site_ == nullptr ? dice_.pick<size_t>({0, 50}) : 0) {
        log_.may_run_out = true;
        for (size_t left = dice_.between(2, 4); left > 0; --left) {
            cluster.spawn_series(dice_.between(1, 2), [this]() -> Process& {
                Site& site = only_site_ != nullptr ? *only_site_ : cluster_.any_site();
                return cluster_.spawn(site, some_user(), true,
                                      std::bind_front(&Appends::write_log, this, &site));
            });
        }
    }

    void check_outcome() override {
        size_t total = 0;
        for (const Record& record : records_) {
            total += record.bytes.size();
            const auto first = std::ranges::search(log_.stable, record.bytes);
            check("promise: no record is appended twice",
                  std::search(first.end(), log_.stable.end(), record.bytes.begin(), record.bytes.end()) ==
                      log_.stable.end(),
                  "a record was appended twice");
            if (!record.is_accepted ||
                record.refusals_after.value_or(log_.refusals) != record.refusals_before)
                continue;
            const bool is_there = !first.empty();
            if (record.by_rwf_append) {
                check("promise: a record appended by RWF_APPEND is kept", is_there,
                      "a record appended by RWF_APPEND is lost");
            } else {
                check("promise: a record appended by O_APPEND is kept", is_there,
                      "a record appended by O_APPEND is lost");
            }
        }
        if (log_.refusals == 0)
            check("promise: a log has no gaps", log_.stable.size() <= total, "a log has a gap or a repeat");
    }

private:
    struct Record {
        Blob bytes;
        bool by_rwf_append = false;
        // It may be lost if the server refused some of the log's data before it was stable.
        size_t refusals_before = 0;
        std::optional<size_t> refusals_after;
        bool is_accepted = false;
    };

    // Its reply has the size from before another client's append, and may arrive after the lock's.
    io::Task<void> look_slowly(Process& process) {
        process.thread.user.groups.push_back(Line::slow_group);
        CO_TRY(co_await process.open(path_, O_RDONLY));
        co_return {};
    }

    io::Task<void> write_log(Site* site, Process& process) {
        const bool locks = only_site_ == nullptr;
        const bool by_rwf_append = process.host.has_kernel() && dice_.percent(percent_rwf_append_);
        const int flags = O_WRONLY | (by_rwf_append ? 0 : O_APPEND);
        CO_ASSIGN(const int fd, co_await process.open(path_, flags | (dice_.percent(10) ? O_DIRECT : 0)));
        for (size_t left = dice_.between(1, 4); left > 0; --left) {
            cluster_.attract_onlooker(*site, path_);
            if (locks && has_slow_onlookers_ && process.host.has_kernel())
                cluster_.spawn(*site, some_user(), true, std::bind_front(&Appends::look_slowly, this));
            CO_TRY(co_await process.rest(100us, 30ms));
            cluster_.attract_onlooker(*site, path_);
            if (locks) CO_TRY(co_await process.lock(fd, LockType::exclusive, is_flock_));
            cluster_.attract_onlooker(*site, path_);
            site->line->hurry();
            if (dice_.percent(50)) CO_TRY(co_await process.rest(1ms, 30ms));
            if (dice_.percent(3)) cluster_.imperil(*site, process);

            Record& record = records_.emplace_back(Record{some_bytes(), by_rwf_append, log_.refusals});
            CO_ASSIGN(record.is_accepted, co_await unless_refused(log_, process.append(fd, record.bytes)));
            if (dice_.percent(10)) CO_TRY(co_await cluster_.fork(process));
            if (!locks) continue;
            CO_TRY(co_await process.lock(fd, LockType::none, is_flock_));
            record.refusals_after = log_.refusals;
        }
        CO_TRY(co_await unless_refused(log_, process.close(fd)));
        co_return {};
    }

    const std::string path_;
    DiskFile& log_;
    Site* const only_site_; // null if they lock
    const bool is_flock_;
    const bool has_slow_onlookers_;
    const size_t percent_rwf_append_;
    std::deque<Record> records_;
};

} // namespace

std::unique_ptr<Scenario> start_appends(Cluster& cluster, std::string directory) {
    return std::make_unique<Appends>(cluster, std::move(directory));
}

} // namespace nfsrdma::simulation::cluster
