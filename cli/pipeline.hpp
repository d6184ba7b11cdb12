// Keeps several reads or writes of one file in flight, from one thread, in registered memory.
#pragma once

#include <deque>
#include <utility>

#include "cli/remote.hpp"

namespace nfsrdma::cli {

class Pipeline {
public:
    using Clock = std::chrono::steady_clock;

    struct Slot {
        Pipeline& owner;
        Remote::Memory memory;
        uint64_t offset = 0;
        Clock::time_point started;
        Clock::duration took{};
        bool is_busy = false;
        int64_t count = 0;
    };

    Pipeline(Remote& remote, const RemoteFile& file, size_t depth, size_t block_size)
        : client_(remote.client().native()), file_(file), block_size_(block_size) {
        while (slots.size() < depth) slots.push_back({*this, remote.borrow(block_size)});
    }
    Pipeline(const Pipeline&) = delete;
    Pipeline& operator=(const Pipeline&) = delete;

    // The callbacks point into the slots.
    ~Pipeline() {
        for (Slot& slot : slots) {
            if (slot.is_busy) nfsrdma_cancel(client_, &slot);
        }
        while (busy_ > 0 && nfsrdma_service(client_, -1) >= 0) continue;
    }

    void read(Slot& slot, uint64_t offset) {
        prepare(slot, offset, "read");
        note(slot,
             nfsrdma_pread_async(file_.handle(), slot.memory.get(), block_size_, offset, on_end, &slot));
    }

    void write(Slot& slot, uint64_t offset) {
        prepare(slot, offset, "write");
        note(slot,
             nfsrdma_pwrite_async(file_.handle(), slot.memory.get(), block_size_, offset, on_end, &slot));
    }

    // Waits for at least one to end, and gives those that have. Throws if one has failed.
    std::vector<Slot*> wait() {
        file_.check(nfsrdma_service(client_, -1), action_);
        if (failure_) std::rethrow_exception(failure_);
        check_interruption();
        return std::exchange(ended_, {});
    }

    bool is_idle() const { return busy_ == 0; }

    std::deque<Slot> slots;

private:
    void prepare(Slot& slot, uint64_t offset, const char* action) {
        action_ = action;
        slot.offset = offset;
        slot.started = Clock::now();
    }

    void note(Slot& slot, int submitted) {
        file_.check(submitted, action_);
        slot.is_busy = true;
        ++busy_;
    }

    // No exception may pass through the library.
    static void on_end(int64_t result, void* user_data) {
        Slot& slot = *static_cast<Slot*>(user_data);
        Pipeline& self = slot.owner;
        slot.took = Clock::now() - slot.started;
        slot.is_busy = false;
        --self.busy_;
        try {
            slot.count = self.file_.check(result, self.action_);
            self.ended_.push_back(&slot);
        } catch (...) {
            if (!self.failure_) self.failure_ = std::current_exception();
        }
    }

    nfsrdma_client* client_;
    const RemoteFile& file_;
    size_t block_size_;
    const char* action_ = "read";
    size_t busy_ = 0;
    std::vector<Slot*> ended_;
    std::exception_ptr failure_;
};

} // namespace nfsrdma::cli
