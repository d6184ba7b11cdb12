// The requests that a daemon had read when it died. Their callers wait, and no signal can end that.
#pragma once

#include <linux/fuse.h>

#include "lib/proto/stored.hpp"

namespace nfsrdma::fuse {

// FUSE_UNIQUE_RESEND: the kernel sets it in the number of a request that it has queued again.
inline constexpr uint64_t resent_bit = uint64_t{1} << 63;

// Enough of a request to fail it, and to tell what it was to give up.
struct RequestStart {
    fuse_in_header header;
    fuse_flush_in flush; // a RELEASE has its `fh` in the same place
};

// Where the kernel cannot do that, each thread reads a request's start straight into the ledger, so that none
// is ever in a daemon's hands unrecorded. `thread` counts from 0.
ssize_t read_recorded(int device, io::Bytes room, const rpc::Ledger& ledger, size_t thread);

// Has the kernel queue them again, or else fails them with EIO. Gives those that it has failed.
Result<std::vector<RequestStart>> recover_lost_requests(int device, const rpc::Heritage& heritage);

} // namespace nfsrdma::fuse
