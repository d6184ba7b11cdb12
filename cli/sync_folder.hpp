// A folder of sync's target, for as long as anything in it is being worked on.
#pragma once

#include <mutex>

#include "cli/acl.hpp"

namespace nfsrdma::cli {

// Any thread may use it.
class SyncFolder {
public:
    // What a file has that is made in it.
    struct Birth {
        uint32_t uid = 0;
        uint32_t gid = 0;
        // Otherwise it has an ACL, or the file system has ideas of its own.
        bool has_just_its_mode = false;
    };

    // It is to end as `from` is. Without `existing`, this run has made it.
    SyncFolder(std::shared_ptr<SyncFolder> outer, Place from, const Attributes& source, Place to,
               const std::optional<Attributes>& existing);
    // For a folder with no source: one that an operand goes into, or with its attributes one that is to be
    // emptied.
    explicit SyncFolder(Place to, const std::optional<Attributes>& emptied = std::nullopt);
    SyncFolder(const SyncFolder&) = delete;
    SyncFolder& operator=(const SyncFolder&) = delete;
    // Makes its names stable, and gives it its source's attributes.
    ~SyncFolder();

    const Place& place() const { return to_; }
    // Before anything is put in it. Its source's mode may be all that guards that.
    void shut_out_strangers();
    // Before each change of a name in it.
    void prepare_for_change();
    // It may make a file for a moment, which is a leftover of `name`.
    const Birth& birth(const std::string& name);

    bool has_other_attributes = false;

private:
    void try_mode(uint32_t mode);
    Birth probe(const std::string& name);
    void finish();

    std::shared_ptr<SyncFolder> outer_;
    Place from_;
    std::optional<Attributes> source_;
    Place to_;
    std::optional<Attributes> existing_;
    std::array<std::shared_ptr<void>, 2> held_;
    std::mutex change_mutex_;
    bool is_changed_ = false;
    std::mutex birth_mutex_;
    std::optional<Birth> birth_;
};

} // namespace nfsrdma::cli
