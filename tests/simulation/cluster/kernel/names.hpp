// The kernel's names, and the walk of a path through them (Linux's fs/namei.c and fs/fuse/dir.c).
#pragma once

#include "tests/simulation/cluster/kernel/inode.hpp"

namespace nfsrdma::simulation::cluster::kernel {

struct Dentry {
    DentryRef parent;
    std::string name;
    uint64_t serial = 0;
    InodeRef inode; // null if the name is absent
    io::TimePoint expiry;
    bool is_in_lookup = false;
    bool was_used = true;
};

// A directory keeps its name, and so has one dentry.
class Names : io::NonMovable {
public:
    // What LOOKUP_REVAL, LOOKUP_EXCL and LOOKUP_RENAME_TARGET mean to FUSE.
    enum class Trust : uint8_t { cache, nothing };

    struct Place {
        DentryRef directory;
        std::string name;
    };

    explicit Names(Superblock& superblock);

    io::Task<Place> walk_to_parent(Thread& thread, std::string path, Trust trust);
    // ENOENT if it is absent.
    io::Task<DentryRef> walk(Thread& thread, std::string path, Trust trust);
    // As lookup_fast(), which holds no lock. Null unless the name is cached and holds.
    io::Task<DentryRef> find_cached(Thread& thread, const Place& place, Trust trust);
    // The caller holds the directory's lock.
    io::Task<DentryRef> look_up(Thread& thread, const Place& place, Trust trust);
    // As fuse_direntplus_link().
    io::Task<void> add_listed(const Place& place, const fuse_entry_out& entry, Versions asked);
    // For the reply to a request that made the name.
    io::Task<void> instantiate(DentryRef dentry, fuse_entry_out entry);

    // As d_invalidate(). Whoever is using it may go on.
    void drop(const DentryRef& dentry);
    void move(const DentryRef& moved, const DentryRef& target);
    // As fuse_reverse_inval_entry() with FUSE_EXPIRE_ONLY.
    io::Task<void> expire(uint64_t directory, std::string name);
    // As fuse_dentry_delete(): a name that has expired goes when its last user lets go.
    void drop_expired();
    void drop_unused(size_t percent);

private:
    using Key = std::pair<uint64_t, std::string>;

    io::Task<DentryRef> step(Thread& thread, const Place& place, Trust trust);
    io::Task<bool> revalidate(Thread& thread, DentryRef dentry, Trust trust);
    DentryRef find(const Place& place) const;
    DentryRef add(const Place& place);
    void set_expiry(Dentry& dentry, const fuse_entry_out& entry) const;

    Superblock& superblock_;
    DentryRef root_;
    std::map<Key, DentryRef> hashed_; // by the parent's serial number, and name
    uint64_t last_serial_ = 0;
};

} // namespace nfsrdma::simulation::cluster::kernel
