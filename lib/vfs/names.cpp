// Names in a directory.
#include <sys/stat.h>

#include "lib/proto/backend.hpp"
#include "lib/vfs/operations.hpp"

namespace nfsrdma::vfs {
namespace {

// The kernel asks alike for a path's step and before an exclusive create, which should see no
// cache. So only a directory on the way to something is answered from ours, and only briefly.
constexpr std::chrono::seconds longest_own_trust{1};
// A file that loses a name changes, so most of its names need no check while it has not. Some get one anyway,
// since NFSv3's change attribute may be coarse. Beyond the limit, it is cheaper to walk the path again.
constexpr size_t names_always_checked = 3;
constexpr size_t most_names_checked = 32;

// A name that the kernel may have used without asking, and its file's change attribute when that last held.
struct Suspect {
    InodeRef directory;
    std::string name;
    uint64_t change = 0;
};

// Gives the file's change attribute.
io::Task<uint64_t> confirm(Inode& inode, Caller caller, const Suspect& suspect) {
    const Moment asked = inode.superblock.now();
    const Horizon horizon = inode.superblock.horizon();
    CO_ASSIGN(const Entry found,
              co_await inode.superblock.backend().lookup(caller, suspect.directory->handle, suspect.name));
    if (found.handle != inode.handle) co_return Error(Layer::usage, ESTALE);
    for (Dentry& dentry : inode.names) {
        if (dentry.directory == suspect.directory.get() && *dentry.name == suspect.name)
            dentry.confirm(found.attributes, asked, horizon);
    }
    inode.learn_aside(found.attributes, asked);
    co_return found.attributes.change;
}

bool is_at_rest(const Dentry& dentry) {
    return dentry.target_was_at_rest && dentry.target_change == dentry.target->attributes().change;
}

InodeRef recent_step(const Inode& directory, const std::string& name) {
    const Superblock& superblock = directory.superblock;
    const Dentry* known = directory.entries.find(name);
    if (known == nullptr || known->target == nullptr || known->target->entries.empty() ||
        known->asked == Moment())
        return nullptr;
    const bool is_recent =
        superblock.loop().now() < known->confirmed + std::min(directory.lifetime(), longest_own_trust);
    const bool may_cache = superblock.policy().names != LookupCache::none && directory.entries.is_guarded();
    return is_recent && may_cache ? known->target->ref() : nullptr;
}

// A server that still holds a removed directory finds nothing in it, and does not call its handle stale. So
// when a known name has vanished, its directory is checked.
io::Task<void> check_still_there(Inode& directory, Caller caller, const std::string& vanished) {
    if (directory.entries.inode_named(vanished)) {
        const Moment asked = directory.superblock.now();
        CO_ASSIGN(const Attributes attributes,
                  co_await directory.superblock.backend().get_attributes(caller, directory.handle));
        directory.learn_aside(attributes, asked);
    }
    if (directory.has_lost_last_link()) co_return Error(Layer::usage, ESTALE);
    co_return {};
}

// Runs what takes a name from `victim`, which may be null. The server may do so well before its answer comes.
io::Task<void> take_name_from(InodeRef victim, io::Task<void> removal) {
    if (!victim) co_return co_await removal;
    const bool was_removed = victim->was_removed;
    if (!victim->is_directory() && victim->attributes().links <= 1) victim->was_removed = true;
    const Result<void> outcome = co_await removal;
    if (outcome) victim->has_lost_a_name = true;
    if (!outcome) victim->was_removed = was_removed;
    co_return outcome;
}

void note_removed(Inode& directory, const std::string& name) {
    if (const InodeRef inode = directory.entries.inode_named(name)) inode->note_changed();
    directory.entries.drop(name);
}

} // namespace

Named learn_entry(Inode& directory, const std::string& name, const Entry& entry, Moment asked,
                  Horizon horizon) {
    const InodeRef inode = directory.superblock.inode_for(entry);
    inode->learn(entry.attributes, asked);
    return {inode, directory.entries.learn(name, *inode, entry.attributes, asked, horizon)};
}

io::Task<Named> lookup(Inode& directory, rpc::SharedCredential credential, const std::string& name,
                       bool may_use_cache) {
    Superblock& superblock = directory.superblock;
    if (const Result<void> valid = check_name(name); !valid) {
        CO_ASSIGN(const bool is_allowed, co_await may_search(directory, credential));
        co_return is_allowed ? valid.error() : Error(Layer::nfs, EACCES);
    }
    ++directory.entries.lookups;
    // The kernel asks again for a name that it has without locking its directory.
    CO_ASSIGN(auto guard, co_await superblock.name_locks.to_look(directory.handle, name));
    Named named{may_use_cache ? recent_step(directory, name) : nullptr};
    if (named.inode) {
        CO_ASSIGN(const bool is_allowed, co_await may_search(directory, credential));
        // The kernel may have forgotten it meanwhile.
        if (is_allowed && directory.entries.inode_named(name)) co_return named;
    }

    const Caller caller{credential.get()};
    if (directory.entries.needs_acl()) CO_TRY(co_await examine_acl(directory, credential));
    const Moment asked = superblock.now();
    const Horizon horizon = superblock.horizon();
    const Result<Entry> found = co_await superblock.backend().lookup(caller, directory.handle, name);
    if (!found && found.error().code() != ENOENT) co_return found.error();
    if (superblock.policy().is_shared) note_searched(directory, credential, asked);
    if (!found && directory.listing) directory.listing->note_absent(name);
    if (!found) CO_TRY(co_await check_still_there(directory, caller, name));
    named = found ? learn_entry(directory, name, *found, asked, horizon)
                  : Named{nullptr, directory.entries.learn_absent(name, asked)};
    if (found && !named.inode->is_special()) note_miss(directory);
    named.guard = std::move(guard);
    co_return named;
}

io::Task<InodeRef> lookup_handle(Superblock& superblock, Caller caller, const FileHandle& handle) {
    const Moment asked = superblock.now();
    Entry entry{handle, {}};
    CO_ASSIGN(entry.attributes, co_await superblock.backend().get_attributes(caller, handle));
    const InodeRef inode = superblock.inode_for(entry);
    inode->learn(entry.attributes, asked);
    co_return inode;
}

io::Task<InodeRef> lookup_parent(Inode& directory, Caller caller) {
    Superblock& superblock = directory.superblock;
    const Moment asked = superblock.now();
    CO_ASSIGN(const Entry entry, co_await superblock.backend().lookup_parent(caller, directory.handle));
    // It has been moved out of the mounted folder, and this is the top of the export.
    if (entry.handle == directory.handle) co_return Error(Layer::usage, ESTALE);
    const InodeRef parent = superblock.inode_for(entry);
    parent->learn(entry.attributes, asked);
    co_return parent;
}

bool has_names_at_rest(const Inode& inode) {
    return !inode.is_stale() && inode.was_settled(inode.as_of()) &&
           std::ranges::all_of(inode.names, is_at_rest);
}

io::Task<void> revalidate_name(Inode& inode, Caller caller, Moment began) {
    Superblock& superblock = inode.superblock;
    if (!superblock.policy().close_to_open || inode.has_delegated_names()) co_return {};
    std::vector<Suspect> suspects;
    size_t names = 0;
    for (const Dentry& dentry : inode.names) {
        const bool is_latest = ++names == 1;
        if (inode.is_current(began) && is_at_rest(dentry)) continue;
        if (dentry.directory->entries.may_be_skipped() && (is_latest || !dentry.has_timed_out()))
            suspects.push_back({dentry.directory->ref(), *dentry.name, dentry.target_change});
    }
    std::optional<uint64_t> change;
    size_t lookups = 0;
    size_t refusals = 0;
    for (const Suspect& suspect : suspects) {
        if (lookups >= names_always_checked && suspect.change == change) continue;
        if (++lookups > most_names_checked) co_return Error(Layer::usage, ESTALE);
        const Result<uint64_t> confirmed = co_await confirm(inode, caller, suspect);
        // The caller came by another name, if there is one.
        if (!confirmed && (confirmed.error().code() != EACCES || ++refusals == names))
            co_return confirmed.error();
        if (confirmed) change = *confirmed;
    }
    co_return {};
}

// In a sticky directory, a file that is there needs checks of its own. For a plain O_CREAT, Linux's client
// has a LOOKUP too, whose answer shows whether the directory has a new default ACL.
bool may_presume_absent(const Inode& directory, const std::string& name, bool is_exclusive) {
    if (!directory.entries.knows_all_names() || directory.entries.inode_named(name) || !check_name(name))
        return false;
    return is_exclusive || ((directory.attributes().permissions & S_ISVTX) == 0 &&
                            !directory.superblock.backend().check_posix_acls());
}

io::Task<Named> make_node(Inode& directory, rpc::SharedCredential credential, const std::string& name,
                          const NewNode& node) {
    Superblock& superblock = directory.superblock;
    CO_TRY(superblock.check_writable());
    CO_TRY(check_name(name));
    const Caller caller{credential.get()};
    CO_ASSIGN(const auto guard, co_await superblock.name_locks.to_change(directory.handle, name));
    const Moment asked = superblock.now();
    const Result<Entry> made = co_await superblock.backend().make_node(caller, directory.handle, name, node);
    directory.note_changed();
    if (!made) co_return made.error();
    Named named = learn_entry(directory, name, *made, asked);
    if (named.inode->is_directory()) named.inode->entries.note_made();
    co_return named;
}

io::Task<Named> link(Inode& file, Caller caller, Inode& directory, const std::string& name) {
    Superblock& superblock = directory.superblock;
    CO_TRY(superblock.check_writable());
    CO_TRY(check_name(name));
    if (file.has_unwritten()) CO_TRY(co_await file.write_back->flush());
    CO_ASSIGN(const auto guard, co_await superblock.name_locks.to_change(directory.handle, name));
    const Moment asked = superblock.now();
    const Result<Attributes> linked =
        co_await superblock.backend().link(caller, file.handle, directory.handle, name);
    directory.note_changed();
    if (!linked) {
        file.note_changed();
        co_return linked.error();
    }
    file.learn_change(*linked, asked);
    co_return Named{file.ref(), directory.entries.learn(name, file, *linked, asked)};
}

io::Task<void> rename(Inode& from, rpc::SharedCredential credential, const std::string& from_name, Inode& to,
                      const std::string& to_name) {
    Superblock& superblock = from.superblock;
    CO_TRY(superblock.check_writable());
    CO_TRY(check_name(to_name));
    CO_ASSIGN(const auto guards,
              co_await superblock.name_locks.to_rename(from.handle, from_name, to.handle, to_name));
    const InodeRef moved = from.entries.inode_named(from_name);
    const InodeRef victim = to.entries.inode_named(to_name);
    if (moved && moved->has_unwritten()) CO_TRY(co_await moved->write_back->flush());

    auto renaming = take_name_from(
        victim, superblock.silly_renames.rename(credential, from, from_name, to, to_name, victim));
    const Result<void> renamed = co_await renaming;
    from.note_changed();
    to.note_changed();
    CO_TRY(renamed);
    note_removed(from, from_name);
    note_removed(to, to_name);
    if (moved) to.entries.learn_moved(to_name, *moved, from.entries);
    co_return {};
}

io::Task<void> remove(Inode& directory, rpc::SharedCredential credential, const std::string& name,
                      bool is_directory) {
    Superblock& superblock = directory.superblock;
    CO_TRY(superblock.check_writable());
    const Caller caller{credential.get()};
    CO_ASSIGN(const auto guard, co_await superblock.name_locks.to_change(directory.handle, name));
    const InodeRef victim = directory.entries.inode_named(name);
    auto removing = take_name_from(
        victim, is_directory ? superblock.backend().remove(caller, directory.handle, name, true, Victim())
                             : superblock.silly_renames.remove(credential, directory, name, victim));
    const Result<void> removed = co_await removing;
    // A failure, too, may be news of the directory.
    directory.note_changed();
    CO_TRY(removed);
    note_removed(directory, name);
    co_return {};
}

} // namespace nfsrdma::vfs
