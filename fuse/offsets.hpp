// The offsets of one listing. The server's cookies would not fit a 32-bit program, so each offset is the
// index of a cookie. Like that cookie, it holds while the directory changes.
#pragma once

#include <sys/types.h>

#include <deque>

#include "rpc/io/result.hpp"

namespace nfsrdma::fuse {

class Offsets {
public:
    // Where a listing goes on after the two entries that the daemon makes up.
    static constexpr off_t after_dot = 1;
    static constexpr off_t after_dot_dot = 2;

    off_t last() const { return after_dot_dot + static_cast<off_t>(cookies_.size()); }
    // Up to last().
    uint64_t cookie_at(off_t offset) const {
        return offset > after_dot_dot ? cookies_.at(static_cast<size_t>(offset - after_dot_dot - 1)) : 0;
    }

    // For the entry that follows `offset`. One that is listed again keeps its offset, unless the directory
    // has changed just there.
    Result<off_t> after(off_t offset, uint64_t cookie) {
        const off_t next = std::max(offset, after_dot_dot) + 1;
        if (next <= last() && cookie_at(next) == cookie) return next;
        if (cookies_.size() == max_entries)
            return Error(Layer::usage, EOVERFLOW, "a listing has more than 67 million entries");
        cookies_.push_back(cookie);
        return last();
    }

private:
    static constexpr size_t max_entries = size_t{1} << 26;

    std::deque<uint64_t> cookies_;
};

} // namespace nfsrdma::fuse
