// What can be known of the size that the kernel has for a file. It discards, without a word, attributes that
// a write or an invalidation has overtaken, so only bounds are certain.
#pragma once

#include <algorithm>
#include <cstdint>

namespace nfsrdma::fuse {

class KernelSize {
public:
    // The kernel may have taken this size, or may yet.
    void offer(uint64_t size) {
        likely_ = size;
        least_ = std::min(least_, size);
        most_ = std::max(most_, size);
    }
    // It has taken this size in place of all earlier ones.
    void impose(uint64_t size) {
        most_ = 0;
        offer(size);
        is_doubtful = false;
    }
    // It has been seen to have this size.
    void confirm(uint64_t size) {
        impose(size);
        note_write(size, true);
    }
    void note_end_of_file(uint64_t end) { least_ = std::min(least_, end); }

    // `is_ordered` if the kernel holds its lock on the inode, and so lets no other write begin before it has
    // counted this one.
    void note_write(uint64_t end, bool is_ordered) {
        likely_ = std::max(likely_, end);
        most_ = std::max(most_, end);
        if (is_ordered && least_may_rise_) least_ = std::max(least_, end);
    }
    // For a reply that the kernel takes however late its caller wakes.
    void give_up_lower_bound() {
        least_ = 0;
        least_may_rise_ = false;
    }
    // For an inode that a former daemon told the kernel of.
    void lose_track() {
        give_up_lower_bound();
        most_ = UINT64_MAX;
        is_doubtful = true;
    }

    uint64_t likely() const { return likely_; }
    uint64_t at_least() const { return least_; }
    bool is_exactly(uint64_t size) const { return least_ == size && most_ == size; }

    // The latest change of size reached it only in a reply that it may have discarded.
    bool is_doubtful = false;

private:
    uint64_t likely_ = 0;
    uint64_t least_ = UINT64_MAX; // until the first offer, before which the kernel has no inode
    uint64_t most_ = 0;
    bool least_may_rise_ = true;
};

} // namespace nfsrdma::fuse
