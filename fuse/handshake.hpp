// What the daemon asks of the kernel at INIT. libfuse would pass on only the flags that its version knows.
#pragma once

#include <linux/fuse.h>

#include "lib/config/options.hpp"

namespace nfsrdma::fuse {

inline constexpr uint16_t background_requests = 128;

struct Handshake {
    Handshake() = default;
    // `offer` is the request's body, which older kernels cut short.
    Handshake(io::ConstBytes offer, const MountOptions& options);

    fuse_init_out answer{};
    // Since Linux 6.2 a name can be made to expire without being detached from those who use it.
    bool can_expire_names = false;
    bool uses_io_uring = false;
    // Since Linux 6.9 the requests that a dead daemon had read can be queued again.
    bool can_resend = false;
};

} // namespace nfsrdma::fuse
