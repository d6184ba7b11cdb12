// A small process that cuts the kernel's connection if the daemon is killed, and then does `auto_unmount`.
//
// The kernel does that only once every thread has ended. One that is invalidating a cache may be waiting,
// uninterruptibly, for a request that nobody is left to answer; then the daemon and its callers stay for
// good.
#pragma once

#include <sys/types.h>

#include "fuse/mount_point.hpp"
#include "lib/config/options.hpp"
#include "rpc/io/intrusive.hpp"

namespace nfsrdma::fuse {

class Sentinel : io::NonMovable {
public:
    ~Sentinel();

    // Must come before any thread, on the thread that lives longest. The process keeps no descriptor of the
    // daemon's.
    Result<void> start(const std::string& mountpoint, const MountOptions& options);
    // Names the mount, once there is one.
    void watch(const MountId& mount);

private:
    pid_t process_ = -1;
    io::Descriptor pipe_;
};

} // namespace nfsrdma::fuse
