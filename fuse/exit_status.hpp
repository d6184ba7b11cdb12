// mount(8)'s exit codes.
#pragma once

namespace nfsrdma::fuse {

inline constexpr int bad_usage = 1;
inline constexpr int system_error = 2;
inline constexpr int mount_failed = 32;

} // namespace nfsrdma::fuse
