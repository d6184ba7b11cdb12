// The notifications that can wait for a request, and so are sent by threads of their own.
#pragma once

#include <cstdint>
#include <string>

namespace nfsrdma::fuse {

// Such a wait cannot be killed, and the kernel fails a dead daemon's requests only when the device that read
// them is closed. So a thread that sends one first leaves the process's descriptor table, and takes a clone
// of the device. From then on it has no descriptors but these two, and must call nothing that uses another,
// such as a log.
struct WaitingNotices {
    int device = -1;
    int loop_wakeup = -1;

    void drop_name(uint64_t directory, const std::string& name, bool only_expires) const;
    void drop_pages(uint64_t node) const;
    void raise_size(uint64_t node, uint64_t size) const;
};

} // namespace nfsrdma::fuse
