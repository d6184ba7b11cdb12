// Byte-range locks. They go to the server even under a delegation, so a recall has none to send.
#include <fmt/core.h>

#include "lib/nfs4/state.hpp"

namespace nfsrdma::nfs4 {
namespace {

uint64_t wire_length(const Lock& lock) {
    return lock.end == Lock::to_the_end ? UINT64_MAX : lock.end - lock.start;
}

LockKind wire_kind(LockType type, bool will_wait) {
    if (type == LockType::shared) return will_wait ? LockKind::read_and_wait : LockKind::read;
    return will_wait ? LockKind::write_and_wait : LockKind::write;
}

} // namespace

StateOwner State::wire_owner(const LockOwner& owner) const {
    return {session_.client_id(), {fmt::format("{} {:x}", owner.is_flock ? "flock" : "lock", owner.id)}};
}

bool State::holds_locks(const OpenFile& file, const LockOwner& owner) {
    return static_cast<const Description&>(file).file->locks.contains(owner);
}

io::Task<void> State::take_lock(FileState& file, LockState& held, const Lock& lock, bool will_wait,
                                bool reclaim) {
    Op<PutHandle> put(file.handle);
    Op<TakeLock> take(wire_kind(lock.type, will_wait), reclaim, lock.start, wire_length(lock));
    Compound compound("LOCK", {held.open->credential.get()}, put, take);
    compound.prepare = [&]() -> Result<void> {
        if (held.taken_through->broken) return *held.taken_through->broken;
        if (!held.open->is_open()) return state_is_gone();
        take.arguments.is_new_owner = !held.stateid;
        take.arguments.stateid = held.stateid.value_or(held.open->stateid).latest();
        take.arguments.owner = wire_owner(held.owner);
        return {};
    };
    auto running = reclaim ? session_.run_in_recovery(compound) : session_.run(compound);
    CO_TRY(co_await running);
    held.stateid = take.result;
    held.ranges.apply(lock);
    co_return {};
}

io::Task<void> State::unlock(FileState& file, LockState& held, const Lock& lock) {
    LockRanges left = held.ranges;
    left.apply(lock);
    Op<PutHandle> put(file.handle);
    Op<Unlock> release(StateId{}, lock.start, wire_length(lock));
    Op<FreeStateId> free;
    Compound compound("LOCKU", {held.open->credential.get()}, put, release);
    if (left.empty()) compound.add(free);
    compound.prepare = [&]() -> Result<void> {
        if (!held.stateid) return state_is_gone();
        release.arguments.stateid = free.arguments.stateid = held.stateid->latest();
        return {};
    };
    const Result<void> outcome = co_await session_.run(compound);
    const bool is_lost = is_lost_state(status_of(outcome));
    if (!release.succeeded() && !is_lost) co_return outcome;
    // The lock was lost before it was given up, and what it guarded may have been changed.
    if (!release.succeeded() && held.stateid) {
        lose_locks(file);
        session_.need(&Needs::state_check);
    }
    held.ranges = std::move(left);
    if (held.ranges.empty()) file.locks.erase(LockOwner{held.owner});
    backend_.observer().on_lock_released(file.handle);
    // No later check will know of this stateid, and the server flags every reply until it is freed.
    if (held.ranges.empty() && is_revoked(status_of(outcome)))
        (void)co_await free_stateid(release.arguments.stateid, false);
    co_return {};
}

io::Task<void> State::set_lock(OpenFile& opened, const Lock& lock, bool will_wait) {
    auto& description = static_cast<Description&>(opened);
    FileState& file = *description.file;
    const auto turn = co_await file.turn.acquire();
    for (int fault = 0; fault < max_state_faults; ++fault) {
        const auto known = file.locks.find(lock.owner);
        std::shared_ptr<LockState> held = known != file.locks.end() ? known->second : nullptr;
        if (lock.type == LockType::none) {
            if (held) co_return co_await unlock(file, *held, lock);
            co_return {};
        }
        if (description.broken) co_return *description.broken;
        CO_TRY(co_await reopen(file, *description.open, description.share()));
        if (!held) held = std::make_shared<LockState>(LockState{lock.owner, description.open, &description});
        const bool had_locks = !held->ranges.empty();
        const Result<void> taken = co_await take_lock(file, *held, lock, will_wait, false);
        if (taken) file.locks[lock.owner] = held;
        if (taken && had_locks && lock.type == LockType::shared)
            backend_.observer().on_lock_released(file.handle);
        if (!is_lost_state(status_of(taken))) co_return taken;
        if (!held->open->is_open()) continue;
        session_.need(&Needs::state_check);
        const Caller caller = description.caller();
        CO_TRY(co_await session_.await_recovery(caller));
    }
    co_return state_is_gone();
}

io::Task<std::optional<Lock>> State::test_lock(OpenFile& file, const Lock& lock) {
    // Only this side knows the process behind one of its own locks.
    for (const auto& [owner, held] : static_cast<Description&>(file).file->locks) {
        const std::optional<Lock> conflict = held->ranges.conflict_with(lock);
        if (conflict) co_return conflict;
    }
    Op<PutHandle> put(file.handle);
    Op<TestLock> test(wire_kind(lock.type, false), lock.start, wire_length(lock));
    Compound compound("LOCKT", file.caller(), put, test);
    compound.prepare = [&] {
        test.arguments.owner = wire_owner(lock.owner);
        return Result<void>();
    };
    const Result<void> outcome = co_await session_.run(compound);
    if (outcome) co_return std::optional<Lock>();
    if (status_of(outcome) != Status::denied) co_return outcome.error();
    const LockConflict& denial = test.denial;
    const bool is_shared = denial.kind == LockKind::read || denial.kind == LockKind::read_and_wait;
    co_return std::optional(
        Lock::of(is_shared ? LockType::shared : LockType::exclusive, denial.offset, denial.length));
}

} // namespace nfsrdma::nfs4
