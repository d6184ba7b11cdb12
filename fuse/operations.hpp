// The file system's operations, in groups that each have a source file.
#pragma once

#include "fuse/request.hpp"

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
inline Error send_back() {
    return {Layer::usage, ESTALE};
}

// The reply for a name that was looked up or made.
void reply_found(Request& request, Node& directory, const std::string& name, const Entry& found,
                 Moment asked);

// Any close by a process releases all its fcntl locks on the file.
io::Task<void> release_range_locks(Volume& volume, File& file, uint64_t owner);
// For a file that the kernel has released, or never will.
io::Task<void> close_file(Volume& volume, FileRef handle);

} // namespace nfsrdma::fuse
