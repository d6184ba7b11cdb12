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
