// The provider for InfiniBand, RoCE and iWARP adapters, on libibverbs and librdmacm.
#pragma once

#include "xprtrdma/provider.hpp"
#include "xprtrdma/verbs/devices.hpp"

namespace nfsrdma::rdma::verbs {

std::unique_ptr<Provider> make_provider(Devices& devices);

} // namespace nfsrdma::rdma::verbs
