// Where and how a mount stands in the kernel: made here, or inherited from a parent that has made it.
#pragma once

#include "fuse/fusermount.hpp"
#include "fuse/mount_point.hpp"
#include "lib/config/options.hpp"

namespace nfsrdma::fuse {

struct Placement {
    std::string source; // as the mount table is to show it
    std::string point;  // /dev/fd/N for an inherited mount that cannot be found
    unsigned long flags = 0;
    bool is_inherited = false;
    MountOptions demands; // on an inherited mount, as they were given
    // Once it is mounted.
    io::Descriptor device;
    MountId id;
};

// Mounts, by itself or else through fusermount3, and sends the mount no request.
Result<void> mount_fuse(Placement& placement, const MountOptions& options, bool is_shared, const Warn& warn);

} // namespace nfsrdma::fuse
