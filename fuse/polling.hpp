// What a descriptor is ready for just now.
#pragma once

#include <poll.h>

namespace nfsrdma::fuse {

// Also true after a hang-up or an error.
inline bool is_ready(int descriptor, short events) {
    pollfd state{descriptor, events, 0};
    return poll(&state, 1, 0) > 0;
}

inline bool has_hung_up(int descriptor) {
    return is_ready(descriptor, 0);
}

} // namespace nfsrdma::fuse
