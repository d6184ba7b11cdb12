// An open file's IoTarget, which any thread may read without asking home. So threads that read side by side
// share no lock and no written memory.
#pragma once

#include <atomic>
#include <forward_list>

#include "lib/proto/data.hpp"
#include "rpc/io/sync.hpp"

namespace nfsrdma {

class PublishedTarget : io::NonMovable {
public:
    // Keeps the file open while a read that began on a worker lasts, even if that ends at home.
    class Hold : io::NonMovable {
    public:
        Hold(PublishedTarget& held, size_t worker) : count_(held.holds_[worker].count) { ++count_; }
        ~Hold() { count_.fetch_sub(1, std::memory_order_release); }

    private:
        std::atomic<size_t>& count_;
    };

    // A target holds until the file's `revision`, which is never 0, changes.
    PublishedTarget(const std::atomic<uint64_t>& revision, size_t workers)
        : revision_(revision), holds_(workers) {}

    // For any thread. Null while none holds. Its stateid may be out of date, which the server then says.
    const IoTarget* get() const { return published_at_ == revision_ ? target_.load() : nullptr; }
    void make_void() { published_at_ = 0; }

    // For home.
    void publish(const std::optional<IoTarget>& target) {
        if (!target || is_withdrawn_) return;
        if (issued_.empty() || issued_.front() != *target) target_ = &issued_.emplace_front(*target);
        published_at_ = revision_.load();
    }
    // It polls, so that a read need not look for anyone to tell of its end.
    io::Task<void> withdraw(io::Loop& home) {
        is_withdrawn_ = true;
        make_void();
        while (std::ranges::any_of(holds_, [](const Holds& holds) { return holds.count > 0; }))
            co_await io::Sleep(home, std::chrono::milliseconds(1));
        co_return {};
    }

private:
    struct alignas(io::cache_line) Holds {
        std::atomic<size_t> count = 0;
    };

    const std::atomic<uint64_t>& revision_;
    std::vector<Holds> holds_; // by worker
    std::atomic<uint64_t> published_at_ = 0;
    std::atomic<const IoTarget*> target_ = nullptr;
    std::forward_list<IoTarget> issued_; // a reader may still be using an earlier one
    bool is_withdrawn_ = false;
};

} // namespace nfsrdma
