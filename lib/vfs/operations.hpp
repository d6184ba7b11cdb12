// What the mount and the library do to inodes and open files. Each group names its source file. Arguments
// must outlive the task.
#pragma once

#include "lib/vfs/open_file.hpp"
#include "lib/vfs/superblock.hpp"

namespace nfsrdma::vfs {

// attributes.cpp: reading and changing what a file has beside its data and names.

// The inode's own, for as long as the policy trusts them. The caller passes them on to the kernel.
io::Task<Attributes> get_attributes(Inode& inode, Caller caller, bool is_forced = false);
// Gives the server's answer, whatever is trusted.
io::Task<Attributes> refresh_aside(Inode& inode, Caller caller);
// Ends with attributes that are newer than its start, and than each change by this client.
io::Task<void> revalidate(Inode& inode, Caller caller);
// `file`, which may be null, lends its right to write.
io::Task<void> set_attributes(Inode& inode, Caller caller, const AttributeChanges& changes,
                              OpenContext* file);
io::Task<std::string> read_link(Inode& inode, Caller caller);
io::Task<SpaceUsage> space_usage(Inode& inode, Caller caller);

// xattrs.cpp: extended attributes, under Linux's names with their namespace. `flags` are setxattr(2)'s.

io::Task<std::string> get_xattr(Inode& inode, rpc::SharedCredential credential, const std::string& name);
io::Task<void> set_xattr(Inode& inode, rpc::SharedCredential credential, const std::string& name,
                         const std::string& value, int flags);
io::Task<void> remove_xattr(Inode& inode, rpc::SharedCredential credential, const std::string& name);
// As listxattr(2) gives them.
io::Task<std::string> list_xattrs(Inode& inode, Caller caller);
bool is_posix_acl(std::string_view name);
// In the background, unless they are known or could not be kept.
void prefetch_posix_acls(Inode& inode, const rpc::SharedCredential& credential);

// access.cpp: what the server lets each user do to a file. Its answers are kept for as long as the file's
// attributes.

// As ACCESS bits.
io::Task<uint32_t> rights_of(Inode& inode, rpc::SharedCredential credential);
// Those that hold if the file is found not to have changed.
std::optional<uint32_t> recent_rights(const Inode& inode, const rpc::Credential& credential);
// `mode` is access(2)'s.
io::Task<void> check_access(Inode& inode, rpc::SharedCredential credential, int mode);
// For opendir(3), with close-to-open consistency.
io::Task<void> check_may_list(Inode& directory, rpc::SharedCredential credential);
io::Task<bool> may_search(Inode& directory, rpc::SharedCredential credential);
// After a lookup that the server allowed, which spares an ACCESS.
void note_searched(Inode& directory, const rpc::SharedCredential& credential, Moment asked);

// guarding.cpp: what a kernel that serves several users may cache.

// Learns whether the directory's ACL shuts anyone out.
io::Task<void> examine_acl(Inode& directory, rpc::SharedCredential credential);
// Whether a user may have got to it, with no request, through a directory that is closed to them.
bool may_be_reached_unasked(const Inode& inode);

// names.cpp: looking up, making, moving and removing one name in a directory.

struct Named {
    InodeRef inode; // null if the name does not exist
    // How long the kernel may use the name without asking.
    std::chrono::seconds trust{};
    // From a lookup. While it lasts, this client does not change the name.
    NameLocks::Guard guard;
};

// Takes in an entry that the server has shown.
Named learn_entry(Inode& directory, const std::string& name, const Entry& entry, Moment asked,
                  Horizon horizon = {});

// ESTALE if the directory itself has gone.
io::Task<Named> lookup(Inode& directory, rpc::SharedCredential credential, const std::string& name,
                       bool may_use_cache);
// These two find an inode without learning a name for it.
io::Task<InodeRef> lookup_handle(Superblock& superblock, Caller caller, const FileHandle& handle);
io::Task<InodeRef> lookup_parent(Inode& directory, Caller caller);
// ESTALE unless, at some time since `began`, the server too had the file under each name by which the kernel
// may have found it.
io::Task<void> revalidate_name(Inode& inode, Caller caller, Moment began);
// Whether that will need no call, if attributes come first and show no change.
bool has_names_at_rest(const Inode& inode);
// Whether the name may be called absent without asking, to a caller who is about to ask the server to make
// it. `is_exclusive` unless that caller would open a file that is there.
bool may_presume_absent(const Inode& directory, const std::string& name, bool is_exclusive);

io::Task<Named> make_node(Inode& directory, rpc::SharedCredential credential, const std::string& name,
                          const NewNode& node);
// These two first send what was written to the file, so that whoever sees the new name sees that too.
io::Task<Named> link(Inode& file, Caller caller, Inode& directory, const std::string& name);
io::Task<void> rename(Inode& from, rpc::SharedCredential credential, const std::string& from_name, Inode& to,
                      const std::string& to_name);
io::Task<void> remove(Inode& directory, rpc::SharedCredential credential, const std::string& name,
                      bool is_directory);

// stat_ahead.cpp: answering from a directory's listing, once a program asks about many of its names. An
// answer is as old as cached attributes may be, so a caller who changes anything must not get one.

void note_miss(Inode& directory);
bool may_have_listed_details(const Inode& directory);
// Whether its attributes have merely expired.
bool may_be_in_listing(const Inode& inode);
// From these two, the inode is null if the server must be asked after all.
Named learn_kept_entry(Inode& directory, const std::string& name, const Entry& entry, const ListedPage& page);
io::Task<Named> lookup_in_listing(Inode& directory, rpc::SharedCredential credential,
                                  const std::string& name);
// For an inode that has that name. If the server must be asked after all, its attributes stay expired.
io::Task<void> refresh_from_listing(Inode& inode, Inode& directory, rpc::SharedCredential credential,
                                    const std::string& name);

// opening.cpp: opening files, with close-to-open consistency. `flags` are open(2)'s.

// Attributes that were asked for after `began` are fresh enough.
io::Task<std::unique_ptr<OpenFile>> open(Inode& inode, rpc::SharedCredential credential, int flags,
                                         bool to_execute = false, std::optional<Moment> began = {});
// Whether such attributes would leave it nothing to ask, if they show no change.
bool opens_on_known_rights(const Inode& inode, const rpc::Credential& credential, int flags, bool to_execute);

struct Created {
    std::unique_ptr<OpenFile> file;
    Named named;
};
// Opens the file that is there, unless O_EXCL forbids that. Fails with ELOOP on a symbolic link.
io::Task<Created> create(Inode& directory, rpc::SharedCredential credential, const std::string& name,
                         int flags, NewMode mode);

// For a file that its opener has no use for. It is closed even if the caller has given up.
io::Task<void> discard(std::unique_ptr<OpenFile> file);

// locking.cpp: takes locks so that they order data and caches too, and waits for those that others hold.

// One wait for a lock, which can be woken or ended from outside.
struct LockWait : io::ListHook<>, io::NonMovable {
    explicit LockWait(io::Loop& loop) : wakeup(loop) {}

    void wake() {
        is_woken = true;
        wakeup.notify_all();
    }

    // The wait then fails with EINTR, unless the server has already granted the lock.
    void interrupt() {
        is_interrupted = true;
        wake();
    }

    bool is_woken = false;
    bool is_interrupted = false;
    io::Condition wakeup;
};

// Without `wait`, a conflict gives EAGAIN. What was written before is stable before the lock changes,
// a lock is given up only once the I/O in progress has ended, and nothing cached outlives a grant.
io::Task<void> set_lock(OpenFile& file, FileLock lock, LockWait* wait);
// For a close, before which the kernel has handed over its mapped pages.
io::Task<void> release_locks(OpenFile& file, LockOwner owner);

io::Task<std::optional<FileLock>> test_lock(OpenFile& file, const FileLock& lock);

// takeover.cpp: carrying on with the open files, losses, locks and silly names of a former daemon.

struct Inherited {
    std::map<uint64_t, std::unique_ptr<OpenFile>> files; // by the key of OpenFile::record_as()
    std::vector<InodeRef> damaged;                       // whose uncommitted data died with that daemon
};
io::Task<void> prepare_takeover(Superblock& superblock, Takeover& takeover);
// After a failure the superblock is of no more use, and must not be unmounted.
Result<Inherited> take_over(Superblock& superblock, Takeover& takeover);

// server_side.cpp: what the server does to open files by itself, kept in order with the writes that are
// buffered.

// Short only at the end of `from`. The copy is stable when it ends.
io::Task<uint64_t> copy_range(OpenFile& from, OpenFile& to, CopyRange range);
// A length of 0 goes to the end of `from`.
io::Task<void> clone_range(OpenFile& from, OpenFile& to, CopyRange range);
// As lseek(2)'s SEEK_DATA and SEEK_HOLE.
io::Task<uint64_t> seek(OpenFile& file, uint64_t offset, Content content);
// Reserves space, extending the file if need be, or punches a hole.
io::Task<void> set_space(OpenFile& file, uint64_t offset, uint64_t length, Content content);

} // namespace nfsrdma::vfs
