#include "tests/simulation/cluster/kernel/names.hpp"

#include "lib/config/text.hpp"

namespace nfsrdma::simulation::cluster::kernel {

Names::Names(Superblock& superblock) : superblock_(superblock), root_(std::make_shared<Dentry>()) {
    root_->inode = std::make_shared<Inode>(superblock, FUSE_ROOT_ID, fuse_attr{.ino = 1, .mode = S_IFDIR});
    superblock.inodes[root_->inode->number] = root_->inode;
}

// No permission is checked on the way, since the mount does without default_permissions.
io::Task<Names::Place> Names::walk_to_parent(Thread& thread, std::string path, Trust trust) {
    Place place{root_, {}};
    const std::vector<std::string_view> names = text::split(path, "/");
    for (const std::string_view name : names) {
        if (!place.name.empty()) {
            CO_ASSIGN(place.directory, co_await step(thread, place, trust));
        }
        place.name = name;
    }
    co_return place;
}

io::Task<DentryRef> Names::walk(Thread& thread, std::string path, Trust trust) {
    CO_ASSIGN(const Place place, co_await walk_to_parent(thread, path, trust));
    co_return co_await step(thread, place, trust);
}

// As walk_component().
io::Task<DentryRef> Names::step(Thread& thread, const Place& place, Trust trust) {
    CO_ASSIGN(DentryRef dentry, co_await find_cached(thread, place, trust));
    if (!dentry) {
        const auto held = co_await place.directory->inode->lock_shared();
        CO_ASSIGN(dentry, co_await look_up(thread, place, trust));
    }
    if (!dentry->inode) co_return failure(ENOENT);
    co_return dentry;
}

io::Task<DentryRef> Names::find_cached(Thread& thread, const Place& place, Trust trust) {
    const DentryRef dentry = find(place);
    if (!dentry || dentry->is_in_lookup) co_return DentryRef();
    CO_ASSIGN(const bool holds, co_await revalidate(thread, dentry, trust));
    if (holds) co_return dentry;
    drop(dentry);
    co_return DentryRef();
}

// As __lookup_slow() and fuse_lookup(). Two threads never look one name up at once.
io::Task<DentryRef> Names::look_up(Thread& thread, const Place& place, Trust trust) {
    while (find(place)) {
        if (find(place)->is_in_lookup) {
            co_await superblock_.changed.wait();
            continue;
        }
        CO_ASSIGN(const DentryRef cached, co_await find_cached(thread, place, trust));
        if (cached) co_return cached;
    }
    const DentryRef dentry = add(place);
    const auto held = co_await place.directory->inode->lock_entries();
    const Versions asked = superblock_.versions;
    const Result<Blob> reply =
        co_await superblock_.device.call(thread, FUSE_LOOKUP, place.directory->inode->node, pack(place.name));
    const fuse_entry_out entry = reply ? unpack<fuse_entry_out>(*reply) : fuse_entry_out{};
    if (entry.nodeid != 0) {
        CO_ASSIGN(dentry->inode, co_await superblock_.get(entry, asked));
    }
    set_expiry(*dentry, entry);
    dentry->is_in_lookup = false;
    superblock_.changed.notify_all();
    if (reply || reply.error().code() == ENOENT) co_return dentry;
    drop(dentry);
    co_return reply.error();
}

// As fuse_dentry_revalidate(). Whatever the daemon refuses, the name goes for everyone.
io::Task<bool> Names::revalidate(Thread& thread, DentryRef dentry, Trust trust) {
    World& world = superblock_.world;
    dentry->was_used = true;
    if (trust == Trust::cache && world.now() < dentry->expiry) {
        world.note(dentry->inode ? "kernel: names trusted" : "kernel: absent names trusted");
        co_return true;
    }
    const InodeRef inode = dentry->inode;
    if (!inode) co_return false;
    const Versions asked{superblock_.versions.attributes};
    const Result<Blob> reply = co_await superblock_.device.call(
        thread, FUSE_LOOKUP, dentry->parent->inode->node, pack(dentry->name));
    if (!reply) co_return reply.error().code() == EINTR ? Result<bool>(reply.error()) : Result<bool>(false);
    const auto entry = unpack<fuse_entry_out>(*reply);
    if (entry.nodeid != inode->node) {
        if (entry.nodeid != 0) superblock_.device.forget(entry.nodeid, 1);
        co_return false;
    }
    CO_TRY(co_await superblock_.get(entry, asked));
    set_expiry(*dentry, entry);
    co_return true;
}

io::Task<void> Names::add_listed(const Place& place, const fuse_entry_out& entry, Versions asked) {
    while (find(place) && find(place)->is_in_lookup) co_await superblock_.changed.wait();
    DentryRef dentry = find(place);
    if (dentry && (!dentry->inode || dentry->inode->node != entry.nodeid))
        drop(std::exchange(dentry, nullptr));
    if (!dentry) dentry = add(place);
    CO_ASSIGN(dentry->inode, co_await superblock_.get(entry, asked));
    set_expiry(*dentry, entry);
    if (std::exchange(dentry->is_in_lookup, false)) superblock_.changed.notify_all();
    co_return {};
}

// As create_new_entry().
io::Task<void> Names::instantiate(DentryRef dentry, fuse_entry_out entry) {
    const Versions unknown;
    CO_ASSIGN(dentry->inode, co_await superblock_.get(entry, unknown));
    set_expiry(*dentry, entry);
    dentry->parent->inode->invalidate_attributes();
    co_return {};
}

void Names::drop(const DentryRef& dentry) {
    const auto found = hashed_.find({dentry->parent->serial, dentry->name});
    if (found == hashed_.end() || found->second != dentry) return;
    hashed_.erase(found);
    std::erase_if(hashed_, [&dentry](const auto& item) {
        return item.second->parent == dentry && item.second.use_count() == 1;
    });
}

// As d_move(). The name keeps its timeout.
void Names::move(const DentryRef& moved, const DentryRef& target) {
    drop(moved);
    drop(target);
    moved->parent = target->parent;
    moved->name = target->name;
    hashed_[{moved->parent->serial, moved->name}] = moved;
}

io::Task<void> Names::expire(uint64_t directory, std::string name) {
    const InodeRef parent = superblock_.find(directory);
    if (!parent) co_return {};
    const auto held = co_await parent->lock();
    for (const auto& [key, dentry] : hashed_) {
        if (dentry->parent->inode != parent || dentry->name != name) continue;
        superblock_.world.note("kernel: names expired by the daemon", directory);
        parent->invalidate_attributes();
        dentry->expiry = {};
        dentry->was_used = true;
    }
    co_return {};
}

void Names::drop_expired() {
    std::erase_if(hashed_, [now = superblock_.world.now()](const auto& item) {
        return item.second.use_count() == 1 && std::exchange(item.second->was_used, false) &&
               item.second->expiry <= now;
    });
}

// Children come after their parents, so this goes backwards.
void Names::drop_unused(size_t percent) {
    for (auto item = hashed_.end(); item != hashed_.begin();) {
        --item;
        if (item->second.use_count() == 1 && superblock_.world.dice.percent(percent))
            item = hashed_.erase(item);
    }
}

DentryRef Names::find(const Place& place) const {
    const auto found = hashed_.find({place.directory->serial, place.name});
    return found != hashed_.end() ? found->second : nullptr;
}

DentryRef Names::add(const Place& place) {
    return hashed_[{place.directory->serial, place.name}] =
               std::make_shared<Dentry>(Dentry{.parent = place.directory,
                                               .name = place.name,
                                               .serial = ++last_serial_,
                                               .is_in_lookup = true});
}

void Names::set_expiry(Dentry& dentry, const fuse_entry_out& entry) const {
    dentry.expiry = superblock_.expiry_after(entry.entry_valid, entry.entry_valid_nsec);
}

} // namespace nfsrdma::simulation::cluster::kernel
