// The requests that a daemon had read when it died. Their callers wait, and no signal can end that.
#pragma once

#include <linux/fuse.h>

#include "lib/proto/stored.hpp"

namespace nfsrdma::fuse {

// FUSE_UNIQUE_RESEND: the kernel sets it in the number of a request that it has queued again.
inline constexpr uint64_t resent_bit = uint64_t{1} << 63;

// Where the kernel cannot do that, each thread reads a request's start straight into the ledger, so that none
// is ever in a daemon's hands unrecorded. `thread` counts from 0.
ssize_t read_recorded(int device, io::Bytes room, const rpc::Ledger& ledger, size_t thread);
// The `fh` of each RELEASE among those. The kernel does not repeat one that has failed.
std::vector<uint64_t> releases_lost_in(const rpc::Heritage& heritage);

// Has the kernel queue them again, or else fails them with EIO.
Result<void> recover_lost_requests(int device, const rpc::Heritage& heritage);

} // namespace nfsrdma::fuse
