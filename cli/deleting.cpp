// sync --delete, which waits until the whole source has been read and copied without a failure.
#include "cli/roots.hpp"
#include "cli/synchronizer.hpp"

namespace nfsrdma::cli {

void Synchronizer::postpone(Surplus surplus) {
    const std::lock_guard lock(mutex_);
    surplus_.push_back(std::move(surplus));
}

// A name that could not be read would look like one that is gone.
void Synchronizer::remove_surplus() {
    std::vector<Surplus> all = std::exchange(surplus_, {});
    if (all.empty()) return;
    if (complaints() > 0) return tell("nothing is deleted, because of the failures above");
    std::vector<Place> in_the_way;
    for (Surplus& each : all) {
        if (each.successor && !invocation_.dry_run) in_the_way.push_back(each.place);
        workers_.post([this, surplus = std::move(each)] { remove(surplus, nullptr); });
    }
    workers_.wait();
    for (const Place& place : in_the_way) {
        if (S_ISDIR(place.find().value_or(Attributes{}).mode))
            complain(Failure(ENOTEMPTY, "replace", place.describe()).what());
    }
}

// What the filter excludes stays, and so do the folders that hold it.
void Synchronizer::remove(const Surplus& surplus, const std::shared_ptr<Afterwards>& outer) {
    if (!S_ISDIR(surplus.attributes.mode)) return remove_name(surplus);
    const auto& [tree, path] = surplus.place;
    if (surplus.attributes.fsid != surplus.fsid) refuse_root(surplus.place);
    const std::vector<Entry> entries = tree->list(path);
    const auto folder =
        invocation_.dry_run ? nullptr : std::make_shared<SyncFolder>(surplus.place, surplus.attributes);
    const auto emptied = std::make_shared<Afterwards>(outer, [this, surplus] { remove_name(surplus); });
    for (const Entry& entry : entries) {
        Surplus inner{surplus.place.child(entry.name), entry.attributes, surplus.path + "/" + entry.name,
                      folder, surplus.fsid};
        if (filter_.excludes(inner.path, S_ISDIR(entry.attributes.mode))) {
            tell("'" + surplus.place.describe() + "' is not deleted, since '" + entry.name +
                 "' in it is excluded");
            emptied->call_off();
            continue;
        }
        workers_.post(
            [this, inner = std::move(inner), emptied] {
                if (!attempt([&] { remove(inner, emptied); })) emptied->call_off();
            },
            emptied.get());
    }
}

void Synchronizer::remove_name(const Surplus& surplus) {
    const Place& place = surplus.place;
    if (!invocation_.dry_run) {
        // Where case does not count, it may be the file that has just been sent under another spelling.
        if (place.find().value_or(surplus.attributes).fileid != surplus.attributes.fileid) return;
        surplus.folder->prepare_for_change();
        ignoring_absence([&] {
            S_ISDIR(surplus.attributes.mode) ? place.tree->remove_folder(place.path)
                                             : place.tree->unlink(place.path);
        });
    }
    ++progress_.deleted;
    report_.tell_of("delete", place);
    if (surplus.successor) start(*surplus.successor);
}

} // namespace nfsrdma::cli
