// What one daemon tells the next of its mount, by way of the supervisor. All that changes is in the ledger.
#pragma once

#include "fuse/placement.hpp"
#include "fuse/supervisor_link.hpp"
#include "lib/client/mount.hpp"

namespace nfsrdma::fuse {

struct Succession {
    // The fields of message::serving.
    static base::Fields brief(const Mount& mount, const Placement& placement, const std::string& asked,
                              bool is_shared);
    // Awaits message::succeed, and takes back the standard error.
    static Result<Succession> receive(const SupervisorLink& supervisor);

    // Fails if the server has agreed to other terms this time.
    Result<void> check(const Mount& mount) const;

    Options options;
    Placement placement;
    std::string asked;  // as in the mount's record
    std::string folder; // of that record
    std::string flavor;
    bool is_planned = false;
    bool is_detached = false;
    std::chrono::steady_clock::time_point unserved_since; // after a crash
    io::Descriptor ledger;
    std::vector<io::Descriptor> kept; // in case the supervisor is killed
};

} // namespace nfsrdma::fuse
