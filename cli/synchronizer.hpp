// Compares a source with its target, and mends what differs.
#pragma once

#include "cli/filter.hpp"
#include "cli/report.hpp"
#include "cli/sync_folder.hpp"
#include "cli/workers.hpp"

namespace nfsrdma::cli {

class Synchronizer {
public:
    struct Pair {
        Place from;
        Attributes source;
        Place to;
        std::optional<Attributes> existing;
        // For the filter: from the top of the transfer, and empty for that itself.
        std::string path;
        // That holds `to`. Null in a dry run.
        std::shared_ptr<SyncFolder> folder;
        std::vector<Entry> leftovers;
    };

    Synchronizer(const Invocation& invocation, const Filter& filter, Report& report)
        : invocation_(invocation),
          filter_(filter),
          report_(report),
          progress_(report.progress),
          workers_(invocation.jobs) {}

    void run(Pair top);

private:
    // What only the target has, or has as a folder where the source has none. That is `successor` then.
    struct Surplus {
        Place place;
        Attributes attributes;
        std::string path;
        std::shared_ptr<SyncFolder> folder;
        uint64_t fsid = 0; // of that folder
        std::optional<Pair> successor;
    };

    // synchronizer.cpp
    void start(Pair pair);
    void sync(Pair pair);
    bool clear_the_way(Pair& pair);
    void sync_folder(const Pair& pair);
    void pair_up(const Pair& pair, const std::shared_ptr<SyncFolder>& folder,
                 const std::vector<Entry>& sources, const std::vector<Entry>& targets);
    bool has_same_contents(const Pair& pair) const;
    void mend_attributes(const Pair& pair);
    void replace(const Pair& pair);

    // deleting.cpp
    void postpone(Surplus surplus);
    void remove_surplus();
    void remove(const Surplus& surplus, const std::shared_ptr<Afterwards>& outer);
    void remove_name(const Surplus& surplus);

    const Invocation& invocation_;
    const Filter& filter_;
    Report& report_;
    Progress& progress_;
    std::mutex mutex_;
    std::vector<Surplus> surplus_;
    Workers workers_; // last, so that its tasks end first
};

} // namespace nfsrdma::cli
