// The offsets of one listing. The server's cookies would not fit a 32-bit program, so each offset is the
// index of a cookie. Like that cookie, it holds while the directory changes.
#pragma once

#include <sys/types.h>

#include <deque>

#include "lib/proto/stored.hpp"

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

    // Before the kernel is given the new ones. Gives the key under which they are found.
    uint64_t record_in(rpc::Ledger& ledger) {
        if (key_ == 0) key_ = ledger.new_key();
        while (recorded_ < cookies_.size()) {
            const auto first = cookies_.begin() + static_cast<ptrdiff_t>(recorded_);
            const size_t count = std::min(cookies_.size() - recorded_, stored::Cookies::most);
            records_.emplace_back().store(
                ledger, stored::Cookies{key_, {{first, first + static_cast<ptrdiff_t>(count)}}});
            recorded_ += count;
        }
        return key_;
    }
    void inherit(const stored::Cookies& kept) {
        cookies_.insert(cookies_.end(), kept.cookies.items.begin(), kept.cookies.items.end());
    }

private:
    static constexpr size_t max_entries = size_t{1} << 26;

    std::deque<uint64_t> cookies_;
    uint64_t key_ = 0;
    size_t recorded_ = 0;
    std::vector<stored::Record> records_;
};

} // namespace nfsrdma::fuse
