// NFS status codes as errors. Version 4 kept version 3's numbers.
#pragma once

#include "rpc/io/result.hpp"

namespace nfsrdma {

// NFS3ERR_JUKEBOX and NFS4ERR_DELAY.
inline constexpr uint32_t status_try_later = 10008;
inline constexpr uint32_t status_wrong_security = 10016;

Error nfs_error(uint32_t status);

} // namespace nfsrdma
