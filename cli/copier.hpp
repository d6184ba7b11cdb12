// Copies one file, link or folder to the name that cp or mv has chosen for it.
#pragma once

#include <array>

#include "cli/acl.hpp"
#include "cli/hard_links.hpp"
#include "cli/report.hpp"
#include "cli/workers.hpp"

namespace nfsrdma::cli {

class Copier {
public:
    // A source's folder, and those above it.
    struct Ancestor {
        Place place;
        uint64_t fileid;
        std::shared_ptr<const Ancestor> outer;
    };

    struct Job {
        Place from;
        Attributes attributes;
        Place to;
        // Where a link among the sources leads. Any thread may call it.
        std::function<Place(const Place&)> follow;
        // The folder that the whole operand goes to, which the walk must not enter.
        std::shared_ptr<const std::pair<Place, uint64_t>> top;
        std::shared_ptr<const Ancestor> ancestors;
        std::shared_ptr<Afterwards> folder;
        bool is_in_new_folder = false;
        bool is_standard_input = false;
    };

    Copier(const Invocation& invocation, Report& report)
        : invocation_(invocation), report_(report), progress_(report.progress), workers_(invocation.jobs) {}

    // One of the two must be remote. A link at the target is replaced, and never followed.
    void start(Job job);
    void wait() { workers_.wait(); }

    // For mv, which replaces a name and never a file's contents. It hears, on any thread, of each source that
    // was copied, and of a folder before what that holds.
    std::function<void(const Place& source, const Attributes& attributes)> on_moved;

private:
    void copy(const Job& job);
    void copy_behind_link(Job job);
    bool is_kept(const Job& job, const Attributes& existing) const;
    void check_replaceable(const Job& job, const Attributes& existing) const;
    bool has_contents(const Job& job) const { return S_ISREG(job.attributes.mode) || !invocation_.recursive; }
    void copy_folder(const Job& job, const std::optional<Attributes>& existing);
    void finish_folder(const Place& folder, const Attributes& source, const Acl& acl, bool is_new) const;
    // These are false if, under -n, the name has been taken meanwhile.
    bool copy_or_link(const Job& job, const std::optional<Attributes>& existing);
    bool copy_file(const Job& job, const std::optional<Attributes>& existing);
    bool copy_contents(const Job& job, const std::optional<Attributes>& replaced);
    bool make_aside(const Job& job, const std::function<void(const Place&)>& make) const;
    Acl acl_to_preserve(const Job& job) const;
    void note_copied(const Job& job) const;

    const Invocation& invocation_;
    Report& report_;
    Progress& progress_;
    std::array<std::mutex, 64> turns_; // for files with several names, by inode number
    HardLinks hard_links_;
    Workers workers_;
};

} // namespace nfsrdma::cli
