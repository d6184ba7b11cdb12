// Runs fusermount3, which mounts and unmounts for users who may not. Both functions block.
//
// libfuse would run it too, but passes on only the options that its own version knows, and keeps its words
// from the caller.
#pragma once

#include <functional>

#include "rpc/io/descriptor.hpp"

namespace nfsrdma::fuse {

using Warn = std::function<void(const std::string&)>;

// Gives the mount's /dev/fuse. `options` are between commas.
Result<io::Descriptor> mount_as_user(const std::string& source, const std::string& mountpoint,
                                     const std::string& options, const Warn& warn);
Result<void> unmount_as_user(const std::string& mountpoint, bool even_if_busy);

} // namespace nfsrdma::fuse
