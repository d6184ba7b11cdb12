// NFS versions 4.1 and 4.2 behind the backend interface.
#pragma once

#include "lib/config/options.hpp"
#include "lib/proto/backend.hpp"
#include "rpc/client.hpp"

namespace nfsrdma::nfs4 {

// Makes a session and walks to the export. EPROTONOSUPPORT means that the server lacks this version.
// `client` is connected, and outlives the backend.
io::Task<std::unique_ptr<Backend>> mount(rpc::Environment& environment, rpc::Client& client,
                                         const Options& options, rpc::SharedCredential credential,
                                         uint32_t minor_version, io::TimePoint deadline);

} // namespace nfsrdma::nfs4
