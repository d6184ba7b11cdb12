// This host's mounts, as /proc lists them.
#pragma once

#include <string>
#include <vector>

namespace nfsrdma {

struct MountEntry {
    std::string source;
    std::string point;
    std::string type;
};

// In the order in which they were made. Empty if the table cannot be read.
std::vector<MountEntry> read_mount_table(const std::string& path = "/proc/self/mounts");

} // namespace nfsrdma
