// The credential for each request's caller. FUSE leaves out supplementary groups, so they come from /proc.
#pragma once

#include <array>

#include "fuse/process.hpp"
#include "rpc/credential.hpp"
#include "rpc/io/loop.hpp"

namespace nfsrdma::fuse {

struct Sender {
    pid_t thread = 0;
    uint32_t uid = 0;
    uint32_t gid = 0;
    bool operator==(const Sender&) const = default;
};

class Credentials {
public:
    // With `fixed`, everyone is the mount's own identity.
    Credentials(const io::Loop& loop, rpc::SharedCredential own, bool fixed)
        : loop_(loop), own_(std::move(own)), fixed_(fixed) {}

    rpc::SharedCredential current(const Sender& sender);
    // Cheaper, and up to a second old. Only a thread that may choose its groups can have changed them since.
    rpc::SharedCredential recent(const Sender& sender);

private:
    struct Known {
        Sender sender;
        io::TimePoint expiry;
        rpc::SharedCredential credential;
        GroupReader groups;
    };

    Known& slot_of(const Sender& sender) {
        return known_[static_cast<size_t>(sender.thread) % known_.size()];
    }

    const io::Loop& loop_;
    rpc::SharedCredential own_;
    bool fixed_;
    std::array<Known, 64> known_;
};

} // namespace nfsrdma::fuse
