// Byte-range locks. They go to the server even under a delegation, so a recall has none to send.
#include <fmt/core.h>

#include "lib/nfs4/state.hpp"

namespace nfsrdma::nfs4 {
namespace {

uint64_t wire_length(const FileLock& lock) {
    return lock.end == FileLock::to_the_end ? UINT64_MAX : lock.end - lock.start;
}

LockKind wire_kind(LockType type, bool will_wait) {
    if (type == LockType::shared) return will_wait ? LockKind::read_and_wait : LockKind::read;
    return will_wait ? LockKind::write_and_wait : LockKind::write;
}

constexpr std::chrono::seconds orphan_interval{1};

// The server may or may not have run the call.
bool is_unanswered(const Result<void>& outcome) {
    return !outcome && (outcome.error().layer() == Layer::rpc || outcome.error().layer() == Layer::transport);
}

// What an owner held in a range before a call that gives some of it up.
struct FormerRanges {
    FormerRanges(const LockState& held, const FileLock& lock)
        : ranges(held.ranges.overlapping(lock)), stateid(held.stateid.value_or(StateId{})) {}

    // Unless a recovery has reclaimed the rest without them.
    void put_back(LockState& held) const {
        if (!held.stateid || held.stateid->other != stateid.other) return;
        for (const FileLock& range : ranges) held.ranges.apply(range);
    }

    std::vector<FileLock> ranges;
    StateId stateid;
};

// An answer settles what the server holds in its range.
void note_answer(LockState& held, const FileLock& lock) {
    std::erase_if(held.unanswered_unlocks,
                  [&lock](const FileLock& each) { return each.start >= lock.start && each.end <= lock.end; });
}

} // namespace

StateOwner State::wire_owner(const LockOwner& owner, uint64_t serial) const {
    return {session_.client_id(), {fmt::format("lock {:x} {}", owner.id, serial)}};
}

bool State::holds_locks(const OpenContext& file, const LockOwner& owner) {
    return static_cast<const Description&>(file).file->locks.contains(owner);
}

io::Task<void> State::take_lock(FileState& file, LockState& held, const FileLock& lock, bool will_wait,
                                bool reclaim) {
    Op<PutFh> put(file.handle);
    Op<Lock> take(wire_kind(lock.type, will_wait), reclaim, lock.start, wire_length(lock));
    Compound compound("LOCK", {held.open->credential.get()}, put, take);
    compound.prepare = [&]() -> Result<void> {
        if (held.taken_through->broken) return *held.taken_through->broken;
        if (!held.open->is_open()) return state_is_gone();
        take.arguments.is_new_owner = !held.stateid;
        take.arguments.stateid = session_.as_sent(held.stateid.value_or(held.open->stateid));
        take.arguments.owner = wire_owner(held.owner, held.serial);
        take.arguments.open_seqid = held.open->owner.seqid.next();
        take.arguments.seqid = held.seqid.next();
        return {};
    };
    // A lock owner's first call is also one of the open owner's.
    compound.review = [&](bool is_answered) {
        bool is_corrected =
            held.seqid.review(compound, take, is_answered, held.stateid ? &*held.stateid : nullptr);
        if (!take.succeeded()) record(held, held.stateid ? nullptr : &lock);
        if (!take.arguments.is_new_owner) return is_corrected;
        // Of the two numbers, only the lock owner's was in doubt.
        if (is_corrected && take.status == Status::bad_seqid && held.open->owner.seqid.is_sure()) return true;
        is_corrected = held.open->owner.seqid.review(compound, take, is_answered, &held.open->stateid);
        if (!take.succeeded()) record(file.handle, *held.open);
        return is_corrected;
    };
    auto running = reclaim ? session_.run_in_recovery(compound) : session_.run(compound);
    if (!held.stateid) record(held, &lock);
    const Result<void> taken = co_await running;
    if (taken) held.stateid = take.result;
    if (taken || !is_unanswered(taken)) record(held);
    // After the stateid. Until then a successor must be able to repeat the call under the same number.
    if (taken && take.arguments.is_new_owner && !session_.has_slots()) record(file.handle, *held.open);
    if (taken) held.ranges.apply(lock);
    if (taken) note_answer(held, lock);
    co_return taken;
}

// LOCKU needs the stateid that came with a lost reply. The same LOCK brings it again if that one was granted.
io::Task<void> State::find_stateid(FileState& file, LockState& held) {
    const std::vector<FileLock> unanswered = held.unanswered;
    for (const FileLock& lock : unanswered) {
        const Result<void> taken = co_await take_lock(file, held, lock, false, false);
        if (is_unanswered(taken)) co_return taken;
        if (taken) break;
    }
    held.ranges.apply({});
    co_return {};
}

io::Task<void> State::unlock(FileState& file, LockState& held, const FileLock& lock) {
    if (!held.stateid && held.ranges.empty()) CO_TRY(co_await find_stateid(file, held));
    const bool is_last = held.ranges.lie_within(lock);
    // An owner's last LOCKU also covers whatever it was granted without hearing of it.
    const FileLock sent = is_last ? FileLock() : lock;
    Op<PutFh> put(file.handle);
    Op<LockU> release(StateId{}, sent.start, wire_length(sent));
    Op<FreeStateId> free;
    Compound compound("LOCKU", {held.open->credential.get()}, put, release);
    compound.gives_up_state = true;
    if (is_last && session_.has_slots()) compound.add(free);
    compound.prepare = [&]() -> Result<void> {
        if (!held.stateid) return state_is_gone();
        release.arguments.stateid = free.arguments.stateid = session_.as_sent(*held.stateid);
        release.arguments.seqid = held.seqid.next();
        return {};
    };
    compound.review = [&](bool is_answered) {
        const bool is_corrected = held.seqid.review(compound, release, is_answered, &*held.stateid);
        record(held);
        return is_corrected;
    };
    // The server may run it, grant the range to another and restart, all before the reply. So from here on
    // the range is not reclaimed.
    const FormerRanges former(held, lock);
    held.ranges.apply(lock);
    const Result<void> outcome = co_await session_.run(compound);
    const bool is_lost = is_lost_state(status_of(outcome));
    if (release.succeeded()) note_answer(held, sent);
    if (is_unanswered(outcome) && !held.taken_through->is_orphan) held.unanswered_unlocks.push_back(lock);
    if (!release.succeeded() && !is_lost) {
        former.put_back(held);
        co_return outcome;
    }
    // The lock was lost before it was given up, and what it guarded may have been changed.
    if (!release.succeeded() && held.stateid) {
        note_lost(file, held);
        session_.need(&Needs::state_check);
    }
    if (held.ranges.empty() && release.succeeded() && !session_.has_slots())
        discarding_.spawn(release_lock_owner(wire_owner(held.owner, held.serial)));
    if (held.ranges.empty()) {
        // Others may keep `held` a while longer, and a successor must not find two records of one owner.
        held.record.erase();
        file.locks.erase(LockOwner{held.owner});
    }
    file.inode->wake_lock_waiters();
    // No later check will know of this stateid, and the server flags every reply until it is freed.
    if (held.ranges.empty() && is_revoked(status_of(outcome)))
        (void)co_await free_stateid(release.arguments.stateid.latest(), false);
    co_return {};
}

// The lease goes on, so a lock that could not be given up would last until the unmount. An orphan takes it
// over.
io::Task<void> State::unlock_all_taken_through(Description& description) {
    FileState& file = *description.file;
    std::shared_ptr<Description> orphan;
    const auto locks = file.locks;
    for (const auto& [owner, held] : locks) {
        const FileLock everything{.owner = owner};
        if (held->taken_through != &description) continue;
        const Result<void> outcome = co_await unlock(file, *held, everything);
        if (!is_unanswered(outcome) || is_unmounting_ || !session_.check_open()) {
            file.locks.erase(owner);
            continue;
        }
        if (!orphan)
            orphan = make_orphan(description.file, description.credential, description.mode, orphan_interval);
        held->taken_through = orphan.get();
    }
    co_return {};
}

std::shared_ptr<Description> State::make_orphan(const FileRef& file, const rpc::SharedCredential& credential,
                                                OpenMode mode, io::Duration delay) {
    const std::shared_ptr<Description> orphan = describe(file, credential, mode);
    orphan->is_orphan = true;
    count_user(*orphan, nullptr);
    discarding_.spawn(close_later(orphan, delay));
    return orphan;
}

io::Task<void> State::close_later(std::shared_ptr<Description> orphan, io::Duration delay) {
    co_await io::Sleep(environment_.loop, delay);
    CO_TRY(co_await close(*orphan));
    co_return {};
}

io::Task<void> State::set_lock(OpenContext& opened, const FileLock& lock, bool will_wait) {
    auto& description = static_cast<Description&>(opened);
    FileState& file = *description.file;
    const auto turn = co_await file.turn.acquire();
    for (int fault = 0; fault < max_state_faults; ++fault) {
        const auto known = file.locks.find(lock.owner);
        std::shared_ptr<LockState> held = known != file.locks.end() ? known->second : nullptr;
        // The owner has let go of an orphan's, so they must not merge with its new ones. And an NFSv4.0
        // server could take a second first LOCK for a copy of the one that timed out, and repeat that reply.
        if (held && (held->taken_through->is_orphan ||
                     (!session_.has_slots() && !held->stateid && held->ranges.empty()))) {
            const FileLock everything{.owner = lock.owner};
            CO_TRY(co_await unlock(file, *held, everything));
            held = nullptr;
        }
        if (lock.type == LockType::none) {
            if (held) co_return co_await unlock(file, *held, lock);
            co_return {};
        }
        if (description.broken) co_return *description.broken;
        CO_TRY(co_await reopen(file, *description.open, description.share()));
        if (description.open->is_nameless && !description.open->covers(description.share()))
            co_return Error(Layer::nfs, ENOLCK,
                            "NFSv4.0 needs a file's name to lock it, and this one has lost its name");
        if (!held) {
            const auto waiting = description.waiting_owners.extract(lock.owner);
            const auto [serial, seqid] =
                waiting ? waiting.mapped() : WaitingOwner{session_.has_slots() ? 0 : ++last_owner_};
            held = std::make_shared<LockState>(
                LockState{lock.owner, description.open, &description, serial, seqid});
            held->ranges = LockRanges(environment_.ledger);
        }
        const bool had_locks = !held->ranges.empty();
        // As with an unlock, the server may let other readers in and restart, all before the reply.
        const FormerRanges former(*held, lock);
        if (lock.type == LockType::shared) held->ranges.weaken(lock);
        const Result<void> taken = co_await take_lock(file, *held, lock, will_wait, false);
        if (!taken && !is_unanswered(taken)) former.put_back(*held);
        if (is_unanswered(taken) && !held->stateid) held->unanswered.push_back(lock);
        if (taken || is_unanswered(taken)) file.locks[lock.owner] = held;
        if (will_wait && !held->stateid && !session_.has_slots() && status_of(taken) == Status::denied)
            description.waiting_owners[lock.owner] = {held->serial, held->seqid};
        if (taken && had_locks && lock.type == LockType::shared) file.inode->wake_lock_waiters();
        if (!is_lost_state(status_of(taken))) co_return taken;
        if (!held->open->is_open()) continue;
        session_.need(&Needs::state_check);
        const Caller caller = description.caller();
        CO_TRY(co_await session_.await_recovery(caller));
    }
    co_return state_is_gone();
}

io::Task<std::optional<FileLock>> State::test_lock(OpenContext& file, const FileLock& lock) {
    // Only this side knows the process behind one of its own locks.
    uint64_t serial = 0;
    for (const auto& [owner, held] : static_cast<Description&>(file).file->locks) {
        if (owner == lock.owner) serial = held->serial;
        const std::optional<FileLock> conflict = held->ranges.conflict_with(lock);
        if (conflict) co_return conflict;
    }
    Op<PutFh> put(file.handle);
    Op<LockT> test(wire_kind(lock.type, false), lock.start, wire_length(lock));
    Compound compound("LOCKT", file.caller(), put, test);
    compound.prepare = [&] {
        test.arguments.owner = wire_owner(lock.owner, serial);
        return Result<void>();
    };
    const Result<void> outcome = co_await session_.run(compound);
    if (outcome) co_return std::optional<FileLock>();
    if (status_of(outcome) != Status::denied) co_return outcome.error();
    const LockConflict& denial = test.denial;
    const bool is_shared = denial.kind == LockKind::read || denial.kind == LockKind::read_and_wait;
    co_return std::optional(
        FileLock::of(is_shared ? LockType::shared : LockType::exclusive, denial.offset, denial.length));
}

} // namespace nfsrdma::nfs4
