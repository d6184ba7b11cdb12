// A mount point of the form /dev/fd/N: the parent has opened /dev/fuse and mounted it, and leaves only the
// serving to this process.
#pragma once

#include "fuse/placement.hpp"
#include "lib/base/mountinfo.hpp"

namespace nfsrdma::fuse {

// Takes the descriptor over, under another number, and sets `allow_other` to whether the mount may be serving
// all users. If the kernel does not tell which mount it is, `id` stays unknown and settle_on() must follow.
Result<Placement> inherit_mount(int descriptor, Options& options, const Warn& warn);

// Checks the options against what the parent chose. `mount` is nothing if it is not in the mount table.
Result<void> settle_on(Placement& placement, const std::optional<base::MountInfo>& mount, const Warn& warn);

// The kernel sends INIT only once, so such a mount cannot be taken over.
Error served_before();

} // namespace nfsrdma::fuse
