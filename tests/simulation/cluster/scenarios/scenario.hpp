// A group of processes with a directory of their own, and the promises of docs/semantics.md that they rely
// on.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include "tests/simulation/cluster/cluster.hpp"

namespace nfsrdma::simulation::cluster {

class Scenario : io::NonMovable {
public:
    Scenario(Cluster& cluster, std::string directory)
        : cluster_(cluster),
          world_(cluster.world),
          dice_(cluster.dice),
          disk_(cluster.disk),
          directory_(std::move(directory)) {
        disk_.add(directory_, S_IFDIR | 0777);
    }
    virtual ~Scenario() = default;

    // Once every client has unmounted.
    virtual void check_outcome() = 0;

protected:
    // Counts a test of a promise, which must be a literal.
    void check(std::string_view promise, bool holds, std::string_view otherwise) const {
        world_.note(promise);
        require(holds, otherwise);
    }

    // False if it failed after the server had refused some of the file's data.
    static io::Task<bool> unless_refused(const DiskFile& file, io::Task<void> call) {
        const Result<void> outcome = co_await call;
        const int code = outcome ? 0 : outcome.error().code();
        if (file.refusals > 0 && (code == ENOSPC || code == EDQUOT || code == EIO)) co_return false;
        CO_TRY(outcome);
        co_return true;
    }

    // If the server has restarted since a change of names began, it may have run twice.
    Result<void> excuse_repeat(const Result<void>& outcome, size_t restarts_before) const {
        const bool may_be_repeat =
            !outcome && (outcome.error().code() == ENOENT || outcome.error().code() == EEXIST);
        return may_be_repeat && disk_.restarts != restarts_before ? Result<void>() : outcome;
    }

    static bool holds_at(const Blob& contents, uint64_t offset, const Blob& data) {
        return offset + data.size() <= contents.size() &&
               std::ranges::equal(std::span(contents).subspan(offset, data.size()), data);
    }

    // Mostly within a page, and now and then over a whole one.
    Blob some_bytes() { return dice_.bytes(dice_.between(16, dice_.percent(15) ? 9000 : 600)); }
    uint32_t some_user() { return Cluster::first_user + static_cast<uint32_t>(dice_.below(2)); }

    Cluster& cluster_;
    World& world_;
    Dice& dice_;
    Disk& disk_;
    const std::string directory_;
};

std::unique_ptr<Scenario> start_appends(Cluster& cluster, std::string directory);
std::unique_ptr<Scenario> start_turns(Cluster& cluster, std::string directory);
std::unique_ptr<Scenario> start_syncs(Cluster& cluster, std::string directory);
std::unique_ptr<Scenario> start_kills(Cluster& cluster, std::string directory);
std::unique_ptr<Scenario> start_replacement(Cluster& cluster, std::string directory);
std::unique_ptr<Scenario> start_access(Cluster& cluster, std::string directory);

} // namespace nfsrdma::simulation::cluster
