// The old daemon's side of an upgrade: it brings the mount to rest, and serves again unless the new daemon
// takes over.
#pragma once

#include <deque>

#include "fuse/device.hpp"
#include "fuse/supervisor_link.hpp"

namespace nfsrdma::fuse {

class Handover : io::NonMovable {
public:
    // `obstacle` says why there can be no successor, if so, and may be set at any time.
    Handover(Device& device, const SupervisorLink& supervisor, std::optional<Error>& obstacle)
        : device_(device),
          connection_(device.connection()),
          loop_(connection_.superblock.loop()),
          supervisor_(supervisor),
          obstacle_(obstacle),
          heard_(loop_) {}

    // Gives the fields of message::done. The process must then end, and the loop must not turn again.
    io::Task<base::Fields> run();
    // Nothing means that the supervisor has gone.
    void hear(std::optional<SupervisorLink::Message> message);

private:
    io::Task<base::Fields> negotiate();
    io::Task<base::Fields> await_message(const char* expected);
    io::Task<void> shrink_inodes();
    io::Task<void> shrink_unwritten();
    io::Task<void> drain();
    io::Task<void> pause(io::TimePoint deadline);
    bool is_at_rest() const;

    Device& device_;
    Connection& connection_;
    io::Loop& loop_;
    const SupervisorLink& supervisor_;
    std::optional<Error>& obstacle_;
    std::deque<SupervisorLink::Message> messages_;
    io::Condition heard_;
    bool is_running_ = false;
};

} // namespace nfsrdma::fuse
