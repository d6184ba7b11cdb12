// Byte-range locks, and the ranges that one owner holds.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "lib/proto/stored.hpp"

namespace nfsrdma {

// From the weakest.
enum class LockType : uint8_t { none, shared, exclusive };

// From and to fcntl(2)'s F_RDLCK, F_WRLCK and F_UNLCK.
LockType lock_type_of(int fcntl_type);
short fcntl_type_of(LockType type);

// A process or an open file description.
struct LockOwner {
    uint64_t id = 0;
    auto operator<=>(const LockOwner&) const = default;
};

struct FileLock {
    static constexpr uint64_t to_the_end = UINT64_MAX;

    // A length of 0, or one that passes the largest offset, goes to the end.
    static FileLock of(LockType type, uint64_t offset, uint64_t length);
    // 0 for a lock that goes to the end.
    uint64_t length() const { return end == to_the_end ? 0 : end - start; }
    static FileLock of(const stored::Lock& lock);
    stored::Lock as_stored() const;

    LockType type = LockType::none;
    uint64_t start = 0;
    uint64_t end = to_the_end; // just past the last byte
    LockOwner owner;
    int32_t pid = 0; // 0 on another host
    bool is_flock = false;
};

// Kept so that they can be reclaimed from a server that has restarted.
class LockRanges {
public:
    LockRanges() = default;
    // With a ledger, it records each change under key().
    explicit LockRanges(rpc::Ledger* ledger)
        : ledger_(ledger), key_(ledger != nullptr ? ledger->new_key() : 0) {}

    uint64_t key() const { return key_; }
    // As in POSIX, it replaces whatever the owner held in its range.
    void apply(const FileLock& lock);
    // The same for a shared lock, but only where something is held.
    void weaken(const FileLock& lock);
    std::optional<FileLock> conflict_with(const FileLock& lock) const;
    // Each that has a byte in the lock's range, whole.
    std::vector<FileLock> overlapping(const FileLock& lock) const;
    std::vector<FileLock> all() const { return overlapping({}); }
    // Whether none has a byte outside the lock's range.
    bool lie_within(const FileLock& lock) const;
    bool empty() const { return ranges_.empty(); }

private:
    using ByStart = std::map<uint64_t, FileLock>;
    ByStart::const_iterator first_ending_after(uint64_t offset) const;
    void record(const FileLock& change);

    ByStart ranges_;
    rpc::Ledger* ledger_ = nullptr;
    uint64_t key_ = 0;
    std::vector<stored::Record> changes_;
};

} // namespace nfsrdma
