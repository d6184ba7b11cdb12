// Offsets that count from a file's start, position or end.
#pragma once

#include <cstdint>
#include <cstdio>

namespace nfsrdma::libnfs {

// Moves `base` by `offset`, within what an off_t holds.
inline bool displace(uint64_t& base, int64_t offset) {
    int64_t sum = 0;
    if (__builtin_add_overflow(base, offset, &sum) || sum < 0) return false;
    base = static_cast<uint64_t>(sum);
    return true;
}

inline bool is_whence(int whence) {
    return whence == SEEK_SET || whence == SEEK_CUR || whence == SEEK_END;
}

} // namespace nfsrdma::libnfs
