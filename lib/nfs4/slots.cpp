#include "lib/nfs4/slots.hpp"

namespace nfsrdma::nfs4 {

// The lowest, so that the server can retire the rest.
uint32_t SlotTable::take() {
    assert(lowest_free_ < slots_.size());
    const uint32_t slot = lowest_free_;
    slots_[slot].in_use = true;
    used_end_ = std::max(used_end_, slot + 1);
    while (lowest_free_ < slots_.size() && slots_[lowest_free_].in_use) ++lowest_free_;
    return slot;
}

void SlotTable::give_back(uint32_t slot) {
    slots_[slot].in_use = false;
    lowest_free_ = std::min(lowest_free_, slot);
    while (used_end_ > 0 && !slots_[used_end_ - 1].in_use) --used_end_;
}

SlotUse SlotTable::next_use(uint32_t slot) const {
    return {session_, slots_[slot].confirmed + slots_[slot].skipped + 1, slot,
            std::max(used_end_, slot + 1) - 1};
}

void SlotTable::confirm(uint32_t slot, const SequenceResult& result) {
    slots_[slot].confirmed += std::exchange(slots_[slot].skipped, 0) + 1;
    slots_[slot].in_doubt = false;
    limit_to(size_t{std::min(result.use.highest_slot, result.target_slot)} + 1);
    // A slot that the server has retired starts afresh if it comes back. But replies overtake each other, so
    // it may have come back already.
    if (result.use.highest_slot < std::exchange(highest_allowed_, result.use.highest_slot)) {
        for (size_t retired = size_t{highest_allowed_} + 1; retired < slots_.size(); ++retired) {
            Slot& each = slots_[retired];
            if (!each.in_use && each.confirmed + each.skipped > 0) each = {.in_doubt = true};
        }
    }
}

void SlotTable::skip(uint32_t slot) {
    ++slots_[slot].skipped;
}

// A probe uses up one number. A second call that was given up could still arrive with the next, and its reply
// would then answer another call.
bool SlotTable::step_back(uint32_t slot) {
    if (slots_[slot].skipped != 1) return false;
    --slots_[slot].skipped;
    slots_[slot].in_doubt = true;
    return true;
}

} // namespace nfsrdma::nfs4
