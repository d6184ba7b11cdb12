// A small process that cuts the kernel's connection if the daemon is killed.
//
// The kernel does that only once every thread has ended. One that is invalidating a cache may be waiting,
// uninterruptibly, for a request that nobody is left to answer; then the daemon and its callers stay for
// good.
#pragma once

#include <sys/types.h>

#include "rpc/io/descriptor.hpp"
#include "rpc/io/intrusive.hpp"

namespace nfsrdma::fuse {

class Sentinel : io::Pinned {
public:
    ~Sentinel();

    // Must come before any thread or device, on the thread that lives longest.
    Result<void> start(const std::string& mountpoint, bool logs_to_standard_error);
    // Names the mount, once there is one.
    void watch(dev_t device);

private:
    pid_t process_ = -1;
    io::Descriptor pipe_;
};

} // namespace nfsrdma::fuse
