// What one daemon tells the next of its mount, by way of the supervisor. All that changes is in the ledger.
#pragma once

#include "fuse/lost_requests.hpp"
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

    Options options;
    Placement placement;
    std::string asked;  // as in the mount's record
    std::string folder; // of that record
    rpc::AuthFlavor flavor{};
    bool is_planned = false;
    bool is_in_background = false;
    std::chrono::steady_clock::time_point unserved_since; // after a crash
    std::vector<RequestStart> failed_requests;
    io::Descriptor ledger;
    std::vector<io::Descriptor> kept; // in case the supervisor is killed
};

} // namespace nfsrdma::fuse
