// Attributes as replies give them to the kernel, and how long it may keep them.
#pragma once

#include "fuse/connection.hpp"

namespace nfsrdma::fuse {

// The kernel may take the size from either.
struct stat status_of(const Connection& connection, Inode& inode, const Attributes& attributes);
// Once the kernel has it, the caller counts the lookup.
fuse_entry_param entry_of(Connection& connection, const vfs::Named& named);

// The kernel lets nobody change a file whose owner or group has no number in the daemon's user namespace, so
// status_of() then puts in one that has. This is for stat(2) alone, and puts "nobody" in its place.
bool has_stand_in(const Connection& connection, const Attributes& attributes);
void remove_stand_ins(const Connection& connection, const Attributes& attributes, struct stat& status);

// The kernel shows what it keeps to anyone who gets as far as the file.
bool may_kernel_keep(const Connection& connection, const Inode& inode);
double seconds_for_kernel(const Connection& connection, Inode& inode, bool is_for_reader = false);

} // namespace nfsrdma::fuse
