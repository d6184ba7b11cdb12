#include "lib/vfs/open_file_locks.hpp"

#include "lib/proto/backend.hpp"

namespace nfsrdma::vfs {

LockRanges& OpenFileLocks::ranges_of(const LockOwner& owner) {
    const auto [position, is_new] = ranges_.try_emplace(owner);
    auto& [ranges, record] = position->second;
    if (!is_new || context_.ledger == nullptr) return ranges;
    ranges = LockRanges(context_.ledger);
    record.store(*context_.ledger, stored::FileLocks{context_.key, {.owner = owner.id}, ranges.key()});
    return ranges;
}

void OpenFileLocks::note_flock(const FileLock& lock) {
    flock_ = lock;
    if (context_.ledger != nullptr)
        flock_record_.store(*context_.ledger, stored::FileLocks{context_.key, lock.as_stored()});
}

void OpenFileLocks::inherit(const Takeover& takeover, const stored::FileLocks& kept) {
    if (kept.lock.is_flock) return note_flock(FileLock::of(kept.lock));
    takeover.restore(ranges_of({kept.lock.owner}), kept.ranges);
}

io::Task<void> OpenFileLocks::set(FileLock lock, bool will_wait) {
    const auto turn = co_await turn_.acquire();
    auto setting = lock.is_flock ? set_flock(lock, will_wait) : set_range(lock, will_wait);
    co_return co_await setting;
}

io::Task<void> OpenFileLocks::set_range(const FileLock& lock, bool will_wait) {
    FileLock sent = lock;
    if (lock.owner == flock_.owner) sent.type = std::max(lock.type, flock_.type);
    CO_TRY(co_await backend_.set_lock(context_, sent, will_wait));
    LockRanges& held = ranges_of(lock.owner);
    held.apply(lock);
    if (held.empty()) forget(lock.owner);
    co_return {};
}

io::Task<void> OpenFileLocks::set_flock(const FileLock& lock, bool will_wait) {
    if (lock.type == LockType::exclusive || !ranges_.contains(lock.owner)) {
        CO_TRY(co_await backend_.set_lock(context_, lock, will_wait));
    } else if (const Result<void> sent = co_await send_around_ranges(lock, will_wait); !sent) {
        const FileLock none{.owner = lock.owner, .is_flock = true};
        if (flock_.type < lock.type) (void)co_await send_around_ranges(none, false);
        co_return sent;
    }
    note_flock(lock);
    co_return {};
}

// Each byte gets the stronger of its two locks, and at no moment anything weaker.
io::Task<void> OpenFileLocks::send_around_ranges(const FileLock& flock, bool will_wait) {
    std::vector<FileLock> pieces;
    FileLock gap = flock;
    for (const FileLock& range : ranges_of(flock.owner).all()) {
        if (range.type == flock.type) continue;
        gap.end = range.start;
        if (gap.start < gap.end) pieces.push_back(gap);
        if (range.type == LockType::shared && flock_.type == LockType::exclusive) pieces.push_back(range);
        gap.start = range.end;
    }
    gap.end = FileLock::to_the_end;
    if (gap.start < gap.end) pieces.push_back(gap);
    for (const FileLock& piece : pieces) CO_TRY(co_await backend_.set_lock(context_, piece, will_wait));
    co_return {};
}

} // namespace nfsrdma::vfs
