#include "cli/synchronizer.hpp"

#include "cli/differences.hpp"
#include "cli/leftovers.hpp"
#include "cli/preserving.hpp"
#include "cli/records.hpp"
#include "cli/roots.hpp"
#include "cli/sync_file.hpp"
#include "cli/temporary.hpp"

namespace nfsrdma::cli {
namespace {

void prepare_for_change(const std::shared_ptr<SyncFolder>& folder) {
    if (folder) folder->prepare_for_change();
}

// False if it is not empty.
bool remove_if_empty(const Place& folder) {
    try {
        folder.tree->remove_folder(folder.path);
        return true;
    } catch (const Failure& failure) {
        if (failure.code != ENOTEMPTY && failure.code != EEXIST) throw;
        return false;
    }
}

} // namespace

void Synchronizer::run(Pair top) {
    if (top.path.empty() || !filter_.excludes(top.path, S_ISDIR(top.source.mode))) start(std::move(top));
    workers_.wait();
    check_interruption();
    remove_surplus();
}

void Synchronizer::start(Pair pair) {
    if (!invocation_.keeps_owner) pair.source.uid = pair.source.gid = unchanged_id;
    const void* folder = pair.folder.get();
    workers_.post([this, pair = std::move(pair)]() mutable { sync(std::move(pair)); }, folder);
}

void Synchronizer::sync(Pair pair) {
    if (pair.existing && S_ISDIR(pair.existing->mode) != S_ISDIR(pair.source.mode) && !clear_the_way(pair))
        return;
    const bool is_whole = pair.existing && !S_ISDIR(pair.source.mode) && has_same_contents(pair);
    if (pair.folder && (is_whole || !S_ISREG(pair.source.mode))) {
        for (const Entry& leftover : pair.leftovers) {
            pair.folder->prepare_for_change();
            unlink_if_there(pair.to.parent().child(leftover.name));
        }
    }
    if (S_ISDIR(pair.source.mode)) return sync_folder(pair);
    is_whole ? mend_attributes(pair) : replace(pair);
}

// No rename puts a folder in the place of a file, or the reverse. False if that must wait for the deletions.
bool Synchronizer::clear_the_way(Pair& pair) {
    if (filter_.excludes(pair.path, S_ISDIR(pair.existing->mode)))
        throw Failure(EEXIST, "replace", pair.to.describe(),
                      "it is excluded, and its source is of another type");
    prepare_for_change(pair.folder);
    if (S_ISDIR(pair.source.mode)) {
        if (!invocation_.dry_run) pair.to.tree->unlink(pair.to.path);
    } else if (!(invocation_.dry_run ? pair.to.tree->list(pair.to.path).empty() : remove_if_empty(pair.to))) {
        if (!invocation_.deletes)
            throw Failure(ENOTEMPTY, "replace", pair.to.describe(),
                          "it is a folder that holds files, which only --delete removes");
        const Attributes folder = *std::exchange(pair.existing, std::nullopt);
        postpone(
            {pair.to, folder, pair.path, pair.folder, pair.to.parent().find().value_or(folder).fsid, pair});
        return false;
    }
    pair.existing.reset();
    return true;
}

bool Synchronizer::has_same_contents(const Pair& pair) const {
    const Attributes& copy = *pair.existing;
    const Attributes& source = pair.source;
    if ((copy.mode & S_IFMT) != (source.mode & S_IFMT)) return false;
    if (S_ISLNK(source.mode))
        return pair.from.tree->read_link(pair.from.path) == pair.to.tree->read_link(pair.to.path);
    if (!S_ISREG(source.mode))
        return !is_device(source) ||
               (copy.rdev_major == source.rdev_major && copy.rdev_minor == source.rdev_minor);
    return copy.size == source.size && (invocation_.compares_contents ? have_same_contents(pair.from, pair.to)
                                                                      : has_time_of(copy, source));
}

// Some servers set no time on a link.
void Synchronizer::mend_attributes(const Pair& pair) {
    if ((S_ISLNK(pair.source.mode) || has_time_of(*pair.existing, pair.source)) &&
        has_rights_of(*pair.existing, pair.from, pair.source)) {
        ++progress_.skipped;
        return;
    }
    if (!invocation_.dry_run)
        preserve_by_name(pair.to, pair.to, pair.source, Acl(pair.from, pair.source.mode));
    ++progress_.updated;
    report_.tell_of("update", pair.to);
}

void Synchronizer::replace(const Pair& pair) {
    const uint64_t size = S_ISREG(pair.source.mode) ? pair.source.size : 0;
    progress_.bytes_found += size;
    if (invocation_.dry_run) {
        progress_.bytes += size;
    } else if (S_ISREG(pair.source.mode)) {
        FileSync(pair.from, pair.source, *pair.folder, pair.to, progress_, workers_).send(pair.leftovers);
    } else {
        pair.folder->prepare_for_change();
        Temporary temporary(pair.folder->place(), leftover_prefix(last_name_of(pair.to.path)));
        try {
            make_node(temporary.place(), pair.from, pair.source, pair.source.mode & S_IRWXU);
            preserve_by_name(temporary.place(), pair.to, pair.source, Acl(pair.from, pair.source.mode));
            temporary.rename_to(pair.to.path);
        } catch (const Failure& failure) {
            throw temporary.reworded(failure, pair.to);
        }
    }
    ++progress_.files;
    report_.tell_of("copy", pair.to);
}

// Only a real folder is entered, so no name that a server sends can lead out of the target.
void Synchronizer::sync_folder(const Pair& pair) {
    const std::vector<Entry> sources = pair.from.tree->list(pair.from.path);
    const bool differs = !pair.existing || !has_time_of(*pair.existing, pair.source) ||
                         !has_rights_of(*pair.existing, pair.from, pair.source);
    if (!pair.existing) {
        prepare_for_change(pair.folder);
        if (!invocation_.dry_run) pair.to.tree->make_folder(pair.to.path, S_IRWXU);
        ++progress_.folders;
        report_.tell_of("mkdir", pair.to);
    } else if (differs) {
        ++progress_.updated;
        report_.tell_of("update", pair.to);
    }
    std::shared_ptr<SyncFolder> folder;
    if (!invocation_.dry_run) {
        folder = std::make_shared<SyncFolder>(pair.folder, pair.from, pair.source, pair.to, pair.existing);
        folder->has_other_attributes = differs;
        folder->shut_out_strangers();
    }
    pair_up(pair, folder, sources, pair.existing ? pair.to.tree->list(pair.to.path) : std::vector<Entry>());
}

void Synchronizer::pair_up(const Pair& pair, const std::shared_ptr<SyncFolder>& folder,
                           const std::vector<Entry>& sources, const std::vector<Entry>& targets) {
    std::map<std::string_view, const Attributes*> unpaired;
    for (const Entry& target : targets) unpaired[target.name] = &target.attributes;
    std::vector<Pair> pairs;
    for (const Entry& source : sources) {
        const std::string path = pair.path + "/" + source.name;
        if (filter_.excludes(path, S_ISDIR(source.attributes.mode))) continue;
        const auto target = unpaired.extract(source.name);
        pairs.push_back({pair.from.child(source.name), source.attributes, pair.to.child(source.name),
                         target ? std::optional(*target.mapped()) : std::nullopt, path, folder});
    }

    std::map<std::string, std::vector<Entry>> leftovers;
    for (const auto& [name, attributes] : unpaired) {
        const auto prefix = S_ISDIR(attributes->mode) ? std::nullopt : prefix_of_leftover(std::string(name));
        if (prefix) leftovers[*prefix].push_back({std::string(name), *attributes});
    }
    for (Pair& each : pairs) {
        if (auto own = leftovers.extract(leftover_prefix(last_name_of(each.to.path))))
            each.leftovers = std::move(own.mapped());
        for (const Entry& leftover : each.leftovers) unpaired.erase(leftover.name);
        start(std::move(each));
    }

    if (!invocation_.deletes) return;
    for (const auto& [name, attributes] : unpaired) {
        const std::string path = pair.path + "/" + std::string(name);
        if (!filter_.excludes(path, S_ISDIR(attributes->mode)))
            postpone({pair.to.child(std::string(name)), *attributes, path, folder, pair.existing->fsid});
    }
}

} // namespace nfsrdma::cli
