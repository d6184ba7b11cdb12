// mount -o remount: changes the generic flags of a mount that another process serves.
#pragma once

#include "fuse/command_line.hpp"
#include "fuse/fusermount.hpp"

namespace nfsrdma::fuse {

// A mount that it makes read-only has all its written data stable. One that it fails on is left as it was. A
// wrong option is an error of Layer::usage.
Result<void> remount(const CommandLine& line, const Warn& warn);

} // namespace nfsrdma::fuse
