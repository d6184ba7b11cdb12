// Keeps a file that is removed or replaced while open under a hidden name, until its last close.
#pragma once

#include "fuse/request.hpp"

namespace nfsrdma::fuse {

// Whether removing one name would take the file from under those who have it open. `node` may be null.
io::Task<bool> needs_hiding(Request& request, NodeRef node);
// In place of removing the name.
io::Task<void> hide_file(Request& request, Node& node, const NodeRef& directory, const std::string& name);
io::Task<void> rename_over_open_file(Request& request, const Node& from, const std::string& from_name,
                                     const NodeRef& to, const std::string& to_name, Node& target);

// The kernel does not wait for a release, so a program may reach a hidden name before its removal does.
io::Task<void> await_hidden_files(Volume& volume);
// The same, before a directory is removed or replaced.
io::Task<void> await_emptying(Volume& volume, const NodeRef& directory);

} // namespace nfsrdma::fuse
