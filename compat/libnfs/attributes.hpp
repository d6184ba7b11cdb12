// Attributes in the forms that libnfs gives them.
#pragma once

#include <nfsrdma/nfsrdma.h>

#include "compat/libnfs/types.hpp"

namespace nfsrdma::libnfs {

nfs_stat_64 to_stat64(const nfsrdma_attributes& attributes);

} // namespace nfsrdma::libnfs
