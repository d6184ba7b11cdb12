// Bounds the memory of what a mount keeps only to save calls.
#pragma once

#include <utility>

#include "rpc/io/intrusive.hpp"

namespace nfsrdma::vfs {

// It outlives its members.
class CacheBudget : io::NonMovable {
public:
    class Member : public io::ListHook<>, io::NonMovable {
    public:
        explicit Member(CacheBudget& budget) : budget_(budget) {}
        virtual ~Member() { discharge(); }

    protected:
        // It may evict others, the least recently charged first.
        void charge(size_t more_bytes) {
            unlink();
            bytes_ += more_bytes;
            budget_.used_ += more_bytes;
            while (budget_.used_ > capacity && !budget_.members_.empty()) budget_.members_.front().evict();
            budget_.members_.push_back(*this);
        }
        void discharge() {
            unlink();
            budget_.used_ -= std::exchange(bytes_, 0);
        }

    private:
        // It must call discharge().
        virtual void evict() = 0;

        CacheBudget& budget_;
        size_t bytes_ = 0;
    };

private:
    static constexpr size_t capacity = size_t{16} << 20;

    io::List<Member> members_;
    size_t used_ = 0;
};

} // namespace nfsrdma::vfs
