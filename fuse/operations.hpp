// The file system's operations, in groups that each have a source file.
#pragma once

#include "fuse/request.hpp"

namespace nfsrdma::fuse {

void add_attribute_operations(fuse_lowlevel_ops& operations);
void add_name_operations(fuse_lowlevel_ops& operations);
void add_directory_operations(fuse_lowlevel_ops& operations);
void add_opening_operations(fuse_lowlevel_ops& operations);
void add_file_operations(fuse_lowlevel_ops& operations);
void add_lock_operations(fuse_lowlevel_ops& operations);
void add_xattr_operations(fuse_lowlevel_ops& operations);

// On ESTALE the kernel walks the path again, asking at every step. A second ESTALE would reach the
// program, so the caller's next open is taken on trust.
Error send_back(Request& request);
// Any close by a process releases all its fcntl locks on the file.
io::Task<void> release_range_locks(Volume& volume, File& file, uint64_t owner);
// For a file that the kernel has released, or never will.
io::Task<void> close_file(Volume& volume, FileRef handle);

} // namespace nfsrdma::fuse
