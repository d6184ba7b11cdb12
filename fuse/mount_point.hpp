// What is done to a mount through its path or its number. These block, so the loop must run meanwhile if they
// send the mount a request.
#pragma once

#include <sys/types.h>

#include "rpc/io/descriptor.hpp"

namespace nfsrdma::fuse {

struct MountId {
    dev_t device = 0;    // 0 where it is unknown; a later mount may get the same
    uint64_t unique = 0; // 0 before Linux 6.8
    bool operator==(const MountId&) const = default;
};

// Of the topmost mount there. It sends that no request.
Result<MountId> mount_at(const std::string& mountpoint);

// Ends when the mount has answered.
Result<void> probe(const std::string& mountpoint);
// INIT can only lower it; root can raise it here, afterwards.
void set_read_ahead(dev_t device, size_t bytes);

// Has the kernel forget the inodes that nothing uses. That takes the right to remount.
Result<void> drop_unused_inodes(const std::string& mountpoint, const MountId& id);

// Never lazily: a job that uses the mount would go on in the folder beneath it.
Result<void> unmount_if_idle(const std::string& mountpoint, const MountId& id);
// Even if it is busy, but only once its connection has ended.
void detach_if_dead(const std::string& mountpoint, const MountId& id);

// Ends the kernel's connection to a mount's daemon, whoever holds /dev/fuse.
class AbortSwitch {
public:
    AbortSwitch() = default;
    // Opened early, it cannot come to mean a later mount that gets the same number.
    AbortSwitch(std::string mountpoint, const MountId& id);

    // It unmounts nothing.
    void pull() const;

private:
    std::string mountpoint_;
    MountId id_;
    io::Descriptor file_;
};

// fusectl and /proc name a connection by the kernel's own form of its device number.
dev_t device_of_connection(unsigned number);

} // namespace nfsrdma::fuse
