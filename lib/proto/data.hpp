// The arguments and results of the operations on a file's data.
#pragma once

#include "lib/proto/nfs_inode.hpp"

namespace nfsrdma {

struct ReadReply {
    size_t count = 0;
    bool at_end = false;
};

enum class Stability : uint32_t { unstable = 0, data_sync = 1, file_sync = 2 };

// Who has taken a write, and so has the verifier that vouches for it. A file's data servers count as one.
enum class ServerId : uint32_t { mounted, by_layout };

struct WriteReply {
    size_t count = 0;
    Stability stability = Stability::unstable;
    Verifier verifier{};
    std::optional<Stamp> after; // only if may_be_kept()
    ServerId server = ServerId::mounted;
};

// Whether a WRITE may be all of a small file, which a mount then keeps for its next reader.
inline bool may_be_kept(uint64_t offset, size_t size, Stability stability) {
    constexpr size_t largest = size_t{128} << 10;
    return offset == 0 && size <= largest && stability == Stability::file_sync;
}

struct CopyRange {
    uint64_t from = 0;
    uint64_t to = 0;
    uint64_t length = 0;
};

// Numbered as on the wire.
enum class Content : uint32_t { data = 0, hole = 1 };

struct Limits {
    size_t max_read = 0;
    size_t max_write = 0;
    size_t max_name = max_name_length;
    int64_t earliest_second = INT64_MIN;
    int64_t latest_second = INT64_MAX;
    bool has_data_servers = false;

    // As by the kernel's client.
    AttributeChanges with_times_clamped(AttributeChanges changes) const {
        for (Time* time : {&changes.accessed.time, &changes.modified.time}) {
            if (time->seconds < earliest_second) *time = {earliest_second, 0};
            if (time->seconds > latest_second) *time = {latest_second, 0};
        }
        return changes;
    }
    // With the reply's headers, a page of a listing fits a 64 KiB Reply chunk.
    uint32_t listing_bytes() const {
        return static_cast<uint32_t>(std::clamp(max_read, size_t{4} << 10, size_t{60} << 10));
    }
};

// All that any thread needs for a READ or WRITE. It uses only the context's constant members.
struct IoTarget {
    const OpenContext* context = nullptr;
    std::array<std::byte, 12> stateid{};
    uint32_t stateid_sequence = 0;
    bool operator==(const IoTarget&) const = default;
};

inline bool beyond_any_file(uint64_t offset, uint64_t size) {
    return offset > INT64_MAX || size > INT64_MAX - offset;
}

} // namespace nfsrdma
