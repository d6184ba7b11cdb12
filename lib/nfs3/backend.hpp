// NFS version 3 behind the backend interface.
#pragma once

#include "lib/config/options.hpp"
#include "lib/proto/backend.hpp"
#include "rpc/auth/negotiation.hpp"

namespace nfsrdma::nfs3 {

// Checks that the server speaks version 3, asks MOUNT for the export, and learns its limits.
// `client` is connected, and outlives the backend.
io::Task<std::unique_ptr<Backend>> mount(rpc::Environment& environment, rpc::Client& client,
                                         const Options& options, Caller caller, gss::Negotiation& security);

} // namespace nfsrdma::nfs3
