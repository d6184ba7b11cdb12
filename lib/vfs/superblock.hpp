// One mounted file system of one server: its inodes, and what its operations share.
#pragma once

#include <boost/intrusive/set.hpp>

#include "lib/config/options.hpp"
#include "lib/io/io_engine.hpp"
#include "lib/vfs/name_locks.hpp"
#include "lib/vfs/silly_rename.hpp"
#include "lib/vfs/write_back_set.hpp"

namespace nfsrdma::vfs {

// By default nothing is cached but what a delegation covers.
struct CachePolicy {
    Lifetimes files{};
    Lifetimes directories{};
    LookupCache names = LookupCache::none;
    bool close_to_open = true;
    bool lists_details = false;
    bool is_shared = false; // the kernel shows what it caches to several users
};

// It belongs to one loop, and must outlive its inodes.
class Superblock final : InodeTable, io::NonMovable {
    struct HandleOf {
        using type = FileHandle::Key;
        type operator()(const Inode& inode) const { return inode.handle.key(); }
    };

public:
    Superblock(rpc::Environment& shared, Backend& backend, const Options& options);

    // Between the two there is a kernel above, which caches too.
    void attach_kernel(KernelCache& kernel, const CachePolicy& policy);
    void detach_kernel();
    bool has_kernel() const { return kernel_ != &no_kernel_; }
    KernelCache& kernel() const { return *kernel_; }
    const CachePolicy& policy() const { return policy_; }

    Inode& root() const { return *root_; }
    // Null unless something uses it.
    InodeRef find_inode(const FileHandle& handle);
    // The caller lets it learn the attributes.
    InodeRef inode_for(const Entry& entry);
    // For a file that a former daemon knew. Unless it is known already, it has no attributes but its type.
    InodeRef inherit_inode(const FileHandle& handle, FileType type);
    // Whether the server has had all our writes to the file, for good, since `asked`.
    bool was_settled(const FileHandle& handle, Moment asked);

    io::Loop& loop() const { return environment.loop; }
    // Take it before asking the server.
    Moment now() { return Moment{++moments_}; }
    Horizon horizon() const;
    Result<void> check_writable() const;
    const Limits& limits() const;
    std::string version() const;
    // Syncs every file, and waits for all background work.
    io::Task<void> drain();

    // For lib/vfs alone: no front end may see what a Backend is.
    Backend& backend() const { return backend_; }

    rpc::Environment& environment;
    const uint64_t fsid;
    bool is_synchronous; // a remount changes it
    // For work that outlasts a caller who has given up.
    io::TaskGroup background;
    io::Cancellation uncancellable;
    io::Cancellation prefetching; // for background work that nobody has asked for yet
    io::Condition acls_arrived;
    io::Semaphore placing_appends;  // keeps those that must first ask for a size in order
    io::Condition size_settled;     // an inode's appends or resizes have ended
    Moment last_forgotten_write{};  // to a file that has no inode any more
    Moment last_forgotten_change{}; // the same, for any change by this client
    Moment last_rename{};
    std::optional<bool> shows_acls;    // unset until the root's has been asked for
    bool keeps_marks = true;           // until the server has changed a Creation's
    std::function<Time()> time_of_day; // the simulator has its own
    CacheBudget cache_budget;

private:
    NfsInodeRef find(const FileHandle& handle) override { return find_inode(handle); }
    NfsInodeRef find_or_add(const Entry& entry) override { return inode_for(entry); }

    Backend& backend_;
    const bool is_read_only_;
    KernelCache no_kernel_;
    KernelCache* kernel_ = &no_kernel_;
    CachePolicy policy_;
    uint64_t moments_ = 0;
    boost::intrusive::set<Inode, boost::intrusive::key_of_value<HandleOf>,
                          boost::intrusive::constant_time_size<false>>
        inodes_;
    InodeRef root_;

public:
    // These hold inodes, and so end first.
    IoEngine engine;
    WriteBackSet write_backs;
    NameLocks name_locks;
    SillyRenames silly_renames;
};

} // namespace nfsrdma::vfs
