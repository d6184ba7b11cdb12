// Where clients keep their trace rings, and why a mount's may be out of reach.
#pragma once

#include <sys/statvfs.h>

#include "lib/base/id_map.hpp"
#include "lib/base/mount_record.hpp"

namespace nfsrdma::base {

// Not $XDG_RUNTIME_DIR: a mount helper runs with no environment, and its reader with one. The uid that
// follows is the outer one: in a user namespace anyone can be 0, and would take root's folder.
inline constexpr const char* ring_folder_prefix = "/dev/shm/nfsrdma-";

inline bool is_shared_memory_full() {
    struct statvfs space{};
    return statvfs("/dev/shm", &space) == 0 && space.f_blocks > 0 && space.f_bavail == 0;
}

struct RingObstacle {
    std::string cause;
    std::string remedy;
};

// Nothing if this process can open the ring, or could until its daemon ended.
inline std::optional<RingObstacle> obstacle_to_ring(const MountInfo& mount) {
    const std::string owner = mount.option("user_id").value_or("0");
    if (geteuid() != 0 && owner != std::to_string(geteuid()))
        return RingObstacle{"it is a mount of another user, uid " + owner, "ask as that user, or as root"};
    const std::optional<MountRecord> record = find_mount_record(mount);
    if (!record && is_shared_memory_full())
        return RingObstacle{"/dev/shm is full", "make room there, and mount it again"};
    if (!record) {
        return RingObstacle{
            "its daemon has left nothing in this /dev/shm, so it has another, in a container or a mount "
            "namespace, or found this one full",
            "ask in the daemon's namespace, as with nsenter -m -t PID, or share /dev/shm with it"};
    }
    if (!record->why_no_ring.empty())
        return RingObstacle{"its daemon has no ring: " + record->why_no_ring,
                            "mend that, and mount it again"};
    if (!record->ring.empty() && access(record->ring.c_str(), F_OK) != 0 && errno == ENOENT) {
        return RingObstacle{"its ring was removed from /dev/shm",
                            "mount it again; systemd-logind does that at a logout, unless RemoveIPC=no"};
    }
    return std::nullopt;
}

} // namespace nfsrdma::base
