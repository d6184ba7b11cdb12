// The file system's operations, in groups that each have a source file.
#pragma once

#include "fuse/request.hpp"
#include "fuse/status.hpp"

namespace nfsrdma::fuse {

void add_attribute_operations(fuse_lowlevel_ops& operations);
void add_lookup_operations(fuse_lowlevel_ops& operations);
void add_name_operations(fuse_lowlevel_ops& operations);
void add_directory_operations(fuse_lowlevel_ops& operations);
void add_opening_operations(fuse_lowlevel_ops& operations);
void add_file_operations(fuse_lowlevel_ops& operations);
void add_lock_operations(fuse_lowlevel_ops& operations);
void add_xattr_operations(fuse_lowlevel_ops& operations);

// Has the kernel walk the caller's path again: see StaleRetries.
inline Error walk_again() {
    return {Layer::usage, ESTALE};
}

// As KernelCache's, but a cancellation ends the wait: the pages' WRITEs may be waiting for an orphan.
io::Task<void> collect_pages(const InodeRef& inode);

bool may_be_mapped_to_write(const Inode& inode);

// For a file that the kernel has released, or never will.
io::Task<void> close_file(Connection& connection, FileRef handle);

// xattrs.cpp: `ls -l` asks for each file's POSIX ACL, in the order of the listing. For a program that does
// so, they are fetched side by side.
void note_listed(Connection& connection, Listing& listing, const std::vector<InodeRef>& inodes);

// intents.cpp. If the caller's system call cannot be read, those that give a bool give false, unless they
// begin with "may".

// As access(2)'s mode. Nothing if that cannot be told, as for O_PATH, which can be opened again in any mode.
io::Task<std::optional<int>> access_intended(Request& request);
// Whether it opens and changes nothing, and will take what is cached.
io::Task<bool> only_examines(Request& request);
// The same, or an open without O_CREAT.
io::Task<bool> only_examines_or_opens(Request& request);
// Whether it creates what its path names, and `name` is at the end of that path and nowhere else in it.
io::Task<bool> is_making(Request& request, const std::string& name, bool must_be_exclusive);
// AT_STATX_FORCE_SYNC.
io::Task<bool> may_force_sync(Request& request);
// With inotify or fanotify, which would tell it of changes with no request.
io::Task<bool> sets_a_watch(Request& request);
// An open with O_CREAT, and without O_EXCL.
io::Task<bool> would_create(Request& request);
// Whether it follows a link, unless its path shows one of the link's `names` in the middle alone.
io::Task<bool> follows_at_end(Request& request, const std::vector<std::string>& names);

// permissions.cpp

bool owns(Request& request, const Inode& inode);
io::Task<bool> may_search(Request& request, Inode& directory);

// The kernel checks nothing on its way through names that it has cached. This fails unless the caller may
// search the directories above the inode, up to one from which its paths can start.
io::Task<void> check_reachable(Request& request, InodeRef inode);

// The kernel opens a FIFO or device, and connects to a socket, with no request after the lookup. So the
// lookup fails if the caller is about to do what it has no right to.
io::Task<void> check_special_file(Request& request, InodeRef inode);

// protections.cpp

// Under fs.protected_hardlinks, another's file may be linked only by whoever may read and write it.
io::Task<void> check_may_link(Request& request, InodeRef inode);
// Under fs.protected_symlinks, a path may not end in another's link in a sticky directory.
io::Task<void> check_may_follow(Request& request, InodeRef link);
// O_CREAT does not open another's socket or device in one, nor a file or FIFO under fs.protected_*.
io::Task<void> check_may_open_in_sticky(Request& request, InodeRef inode);

} // namespace nfsrdma::fuse
