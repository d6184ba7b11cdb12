// One session's slots, which give exactly-once semantics (RFC 8881, section 2.10.6).
#pragma once

#include "lib/nfs4/session_wire.hpp"
#include "rpc/io/sync.hpp"

namespace nfsrdma::nfs4 {

class SlotTable : io::NonMovable {
public:
    SlotTable(io::Loop& loop, const SessionId& session, size_t count)
        : session_(session), slots_(count), permits_(loop, count) {}

    const SessionId& session() const { return session_; }
    // Callers wait in order. take() needs a permit, which must be kept until give_back().
    auto await_permit() { return permits_.acquire_unless_cancelled(); }
    uint32_t take();
    void give_back(uint32_t slot);
    bool next_is_in_doubt() const { return slots_[lowest_free_].in_doubt; }
    SlotUse next_use(uint32_t slot) const;

    // The server has seen this use. The result also says how many slots it would have us use.
    void confirm(uint32_t slot, const SequenceResult& result);
    // The server may have seen it. Assumes that it has, since the other guess would fetch a cached reply.
    void skip(uint32_t slot);
    // Takes that guess back. False unless there is exactly one, and then only a new session will do.
    bool step_back(uint32_t slot);
    // Its next number may be one that the server has seen, and would answer with another call's reply.
    bool is_in_doubt(uint32_t slot) const { return slots_[slot].in_doubt; }
    void limit_to(size_t count) { permits_.resize(std::clamp<size_t>(count, 1, slots_.size())); }

private:
    struct Slot {
        uint32_t confirmed = 0;
        uint32_t skipped = 0;
        bool in_use = false;
        bool in_doubt = false;
    };

    SessionId session_;
    std::vector<Slot> slots_;
    uint32_t lowest_free_ = 0;
    uint32_t used_end_ = 0; // just past the highest in use
    uint32_t highest_allowed_ = UINT32_MAX;
    io::Semaphore permits_;
};

} // namespace nfsrdma::nfs4
