// Copies one file, link or folder to the name that cp has chosen for it.
#pragma once

#include <array>

#include "cli/acl.hpp"
#include "cli/commands.hpp"
#include "cli/progress.hpp"
#include "cli/tree.hpp"
#include "cli/workers.hpp"

namespace nfsrdma::cli {

class Copier {
public:
    struct Job {
        Place from;
        Attributes attributes;
        Place to;
        // Where a link among the sources leads. Any thread may call it.
        std::function<Place(const Place&)> follow;
        // The folder that the whole operand goes to, which the walk must not enter.
        std::shared_ptr<const std::pair<Place, uint64_t>> top;
        std::shared_ptr<Afterwards> folder;
        bool is_in_new_folder = false;
    };

    Copier(const Invocation& invocation, Progress& progress)
        : invocation_(invocation), progress_(progress), workers_(invocation.jobs) {}

    // One of the two must be remote. A link at the target is replaced, and never followed.
    void start(Job job);
    void wait() { workers_.wait(); }

private:
    void copy(const Job& job);
    void check_replaceable(const Job& job, const Attributes& existing) const;
    bool has_contents(const Job& job) const { return S_ISREG(job.attributes.mode) || !invocation_.recursive; }
    void copy_folder(const Job& job, const std::optional<Attributes>& existing);
    void finish_folder(const Place& folder, const Attributes& source, const Acl& acl, bool is_new) const;
    uint64_t copy_contents(const Job& job, const std::optional<Attributes>& replaced);
    void copy_node(const Job& job) const;
    void preserve_by_name(const Place& place, const Place& final_place, const Attributes& source,
                          const Acl& acl) const;
    Acl acl_to_preserve(const Job& job) const;

    const Invocation& invocation_;
    Progress& progress_;
    std::array<std::mutex, 64> turns_; // for files with several names, by inode number
    Workers workers_;
};

} // namespace nfsrdma::cli
