// Sends one regular file for sync. Its name gets one version of it, whole, or stays as it was.
#pragma once

#include "cli/leftovers.hpp"
#include "cli/progress.hpp"
#include "cli/sync_folder.hpp"
#include "cli/transfer.hpp"

namespace nfsrdma::cli {

class FileSync {
public:
    FileSync(Place from, const Attributes& source, SyncFolder& folder, Place to, Progress& progress,
             Workers& workers)
        : from_(std::move(from)),
          source_(source),
          folder_(folder),
          to_(std::move(to)),
          progress_(progress),
          workers_(workers) {}

    // Takes up one of `leftovers` if it can, and removes the others.
    void send(const std::vector<Entry>& leftovers);

private:
    struct SourceChanged : std::exception {
        explicit SourceChanged(const Attributes& found) : now(found) {}
        Attributes now;
    };

    void send_small();
    void send_large(const std::optional<Partial>& earlier);
    std::optional<Partial> choose_partial(const std::vector<Entry>& leftovers) const;
    Place place_of(const Partial& partial) const;
    void mark(File& file, uint64_t written);
    void check_unchanged() const;
    uint64_t transfer(Transfer::Ends ends);
    void give_rights(File& to, const Place& place, const Acl& acl) const;

    Place from_;
    Attributes source_;
    SyncFolder& folder_;
    Place to_;
    Progress& progress_;
    Workers& workers_;
    std::unique_ptr<File> reader_;

    std::mutex mark_mutex_;
    Partial partial_;
    bool has_failed_to_mark_ = false;
};

// Reads both.
bool have_same_contents(const Place& one, const Place& other);

} // namespace nfsrdma::cli
