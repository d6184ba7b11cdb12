#include "lib/proto/lock.hpp"

#include <fcntl.h>

#include <algorithm>

namespace nfsrdma {

LockType lock_type_of(int fcntl_type) {
    return fcntl_type == F_UNLCK   ? LockType::none
           : fcntl_type == F_RDLCK ? LockType::shared
                                   : LockType::exclusive;
}

short fcntl_type_of(LockType type) {
    if (type == LockType::none) return F_UNLCK;
    return type == LockType::shared ? F_RDLCK : F_WRLCK;
}

FileLock FileLock::of(LockType type, uint64_t offset, uint64_t length) {
    offset = std::min<uint64_t>(offset, INT64_MAX);
    return {type, offset, length == 0 || length > INT64_MAX - offset ? to_the_end : offset + length};
}

FileLock FileLock::of(const stored::Lock& lock) {
    const auto type = static_cast<LockType>(std::min(lock.type, static_cast<uint32_t>(LockType::exclusive)));
    return {type, lock.start, lock.end, {lock.owner}, lock.pid, lock.is_flock};
}

stored::Lock FileLock::as_stored() const {
    return {static_cast<uint32_t>(type), start, end, owner.id, pid, is_flock};
}

// When the changes have piled up, the ranges themselves follow them, and then they are erased from the oldest
// on. What is left at any moment still gives the same ranges.
void LockRanges::record(const FileLock& change) {
    constexpr size_t slack = 8;
    changes_.emplace_back().store(*ledger_, stored::LockChange{key_, change.as_stored()});
    if (changes_.size() <= 2 * ranges_.size() + slack) return;
    std::vector<stored::Record> fresh;
    for (const auto& [start, range] : ranges_)
        fresh.emplace_back().store(*ledger_, stored::LockChange{key_, range.as_stored()});
    for (stored::Record& old : changes_) old.erase();
    changes_ = std::move(fresh);
}

void LockRanges::apply(const FileLock& lock) {
    FileLock merged = lock;
    auto next = ranges_.lower_bound(lock.start);
    if (next != ranges_.begin() && std::prev(next)->second.end >= lock.start) --next;
    std::vector<FileLock> remnants;
    for (; next != ranges_.end() && next->first <= lock.end; next = ranges_.erase(next)) {
        const FileLock& old = next->second;
        if (old.type == lock.type) {
            merged.start = std::min(merged.start, old.start);
            merged.end = std::max(merged.end, old.end);
            continue;
        }
        if (old.start < lock.start) remnants.push_back({old.type, old.start, lock.start, old.owner, old.pid});
        if (old.end > lock.end) remnants.push_back({old.type, lock.end, old.end, old.owner, old.pid});
    }
    if (lock.type != LockType::none) remnants.push_back(merged);
    for (const FileLock& range : remnants) ranges_.emplace(range.start, range);
    if (ledger_ != nullptr) record(lock);
}

LockRanges::ByStart::const_iterator LockRanges::first_ending_after(uint64_t offset) const {
    auto range = ranges_.upper_bound(offset);
    if (range != ranges_.begin() && std::prev(range)->second.end > offset) --range;
    return range;
}

std::optional<FileLock> LockRanges::conflict_with(const FileLock& lock) const {
    for (auto next = first_ending_after(lock.start); next != ranges_.end() && next->first < lock.end;
         ++next) {
        const FileLock& held = next->second;
        const bool excludes = held.type == LockType::exclusive || lock.type == LockType::exclusive;
        if (excludes && held.owner != lock.owner) return held;
    }
    return std::nullopt;
}

std::vector<FileLock> LockRanges::overlapping(const FileLock& lock) const {
    std::vector<FileLock> locks;
    for (auto next = first_ending_after(lock.start); next != ranges_.end() && next->first < lock.end; ++next)
        locks.push_back(next->second);
    return locks;
}

void LockRanges::weaken(const FileLock& lock) {
    for (FileLock part : overlapping(lock)) {
        part.type = LockType::shared;
        part.start = std::max(part.start, lock.start);
        part.end = std::min(part.end, lock.end);
        apply(part);
    }
}

bool LockRanges::lie_within(const FileLock& lock) const {
    return empty() || (ranges_.begin()->first >= lock.start && ranges_.rbegin()->second.end <= lock.end);
}

} // namespace nfsrdma
