// This host's mounts of nfsrdma-fuse, and how each is doing. Nothing here waits long for a server or a
// daemon.
#pragma once

#include "lib/base/mount_record.hpp"

namespace nfsrdma::cli {

struct Mounted {
    base::MountInfo info;
    // Nothing if its daemon has another /dev/shm, is another user's own, or is of release 0.1.
    std::optional<base::MountRecord> record;

    const std::string& source() const { return record ? record->source : info.source; }
};

struct Condition {
    // ok, server-away, restarting, stopped, unresponsive, dead or unknown.
    std::string state;
    std::string detail;
    std::string remedy; // empty if it is ok
    pid_t daemon = 0;   // 0 if that is not known
    std::vector<std::string> paths;
};

std::vector<Mounted> all_mounted();
// Throws a Failure if the path lies in no such mount.
Mounted mount_holding(const std::string& path);
Condition condition_of(const Mounted& mounted);

// Whether an operand is a path of this host's. A bare name is a server's.
bool names_mount(const std::string& operand);

} // namespace nfsrdma::cli
