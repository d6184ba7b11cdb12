// Asks a server what it exports.
#pragma once

#include "lib/client/mount.hpp"
#include "rpc/mount_protocol.hpp"

namespace nfsrdma {

// A server without a MOUNT service has the one export "/", if it speaks NFSv4. `mounted` may be null.
io::Task<std::vector<rpc::Export>> list_exports(rpc::Environment& environment, const Options& options,
                                                Mount* mounted);

} // namespace nfsrdma
