// Batches work requests and accounts for the send queue's slots.
#pragma once

#include <vector>

#include "xprtrdma/provider.hpp"

namespace nfsrdma::rdma {

// A failed completion says nothing of its request but the id, so the id carries the kind.
struct WorkId {
    static constexpr uint64_t receive_tag = 7;

    static uint64_t of_request(WorkRequest::Kind kind, uint64_t sequence) {
        return sequence << 3 | static_cast<uint64_t>(kind);
    }
    static uint64_t of_receive(uint32_t index) { return uint64_t{index} << 3 | receive_tag; }
    static bool is_receive(uint64_t id) { return (id & 7) == receive_tag; }
    static WorkRequest::Kind kind(uint64_t id) { return static_cast<WorkRequest::Kind>(id & 7); }
    static uint64_t number(uint64_t id) { return id >> 3; }
};

// An unsignaled request keeps its slot until a later signaled one completes. Requests are numbered
// from 1, so that one completion retires everything up to its own number.
class SendQueue {
public:
    static constexpr size_t sends_per_signal = 16;

    explicit SendQueue(size_t depth) : depth_(depth) { batch_.reserve(depth); }

    // The most that one call may reserve. Unsignaled requests never fill the other half, so such a
    // call never waits for a completion that will not come.
    size_t largest_reservation() const { return depth_ / 2; }
    bool has_room(size_t slots) const { return added_ - retired_ + reserved_ + slots <= depth_; }
    void reserve(size_t slots) { reserved_ += slots; }
    void unreserve(size_t slots) { reserved_ -= slots; }

    // Each of these uses a reserved slot.
    void add_registration(Key& key) { add(WorkRequest::Kind::register_key, false).key = &key; }
    void add_invalidation(Key& key, bool signaled) {
        add(WorkRequest::Kind::invalidate_key, signaled).key = &key;
    }
    void add_empty_write() { add(WorkRequest::Kind::empty_write, true); }
    // True if the Send is signaled.
    bool add_send(io::ConstBytes message);

    uint64_t last_added() const { return added_; }
    bool is_posted(uint64_t sequence) const { return sequence <= added_ - batch_.size(); }
    bool is_retired(uint64_t sequence) const { return sequence <= retired_; }

    Result<void> flush(Provider& provider);
    void retire_through(uint64_t sequence) { retired_ = sequence; }

private:
    WorkRequest& add(WorkRequest::Kind kind, bool signaled);

    size_t depth_;
    size_t reserved_ = 0;
    uint64_t added_ = 0;
    uint64_t retired_ = 0;
    size_t unsignaled_ = 0;
    size_t unsignaled_sends_ = 0;
    std::vector<WorkRequest> batch_;
};

} // namespace nfsrdma::rdma
