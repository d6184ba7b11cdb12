// When something was asked of the server.
#pragma once

#include "lib/proto/attributes.hpp"

namespace nfsrdma::vfs {

// On the one clock by which a superblock orders its requests, their answers and its own changes. No two are
// alike, and all are later than Moment().
enum class Moment : uint64_t {};

// A time that the server's clock had left behind when a request began. That clock is coarse, so two changes
// can leave a file the same ctime. But one that was last changed before the horizon gets a new ctime from any
// change after the request: it is at rest.
struct Horizon {
    bool finds_at_rest(const Attributes& attributes) const { return attributes.changed < time; }

    Time time{INT64_MIN};
};

} // namespace nfsrdma::vfs
