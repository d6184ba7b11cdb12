// What is done to a mount through its path. Each of these blocks, so the loop must run meanwhile.
#pragma once

#include <sys/types.h>

#include "rpc/io/result.hpp"

namespace nfsrdma::fuse {

// Of the topmost mount there. It sends that no request.
Result<dev_t> device_at(const std::string& mountpoint);

// Ends when the mount has answered. INIT can only lower read-ahead; root can raise it here.
Result<void> probe(const std::string& mountpoint, size_t read_ahead);

// Never lazily: a job that uses the mount would go on in the folder beneath it.
Result<void> unmount_if_idle(const std::string& mountpoint, dev_t device);

} // namespace nfsrdma::fuse
