// Choosing among the security flavours that a file system allows (RFC 8881, section 2.6.3).
#pragma once

#include "lib/nfs4/backend.hpp"

namespace nfsrdma::nfs4 {

io::Task<void> choose_flavor(gss::Negotiation& security, rpc::AuthFlavors offered);
// For an export that cannot be looked up with its own flavours. Linux's server and nfs-ganesha apply those of
// the folder too.
Error shut_in(const Foothold& foothold);

} // namespace nfsrdma::nfs4
