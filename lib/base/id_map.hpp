// Ids inside this process's user namespace, and those that its parent has for them: see user_namespaces(7).
#pragma once

#include <unistd.h>

#include <cstdint>
#include <fstream>
#include <optional>
#include <vector>

namespace nfsrdma::base {

// What Linux shows for an id that a namespace has no number for.
inline constexpr uint32_t overflow_id = 65534;

// By default every id is itself.
class IdMap {
public:
    static IdMap of_users() { return read("/proc/self/uid_map"); }
    static IdMap of_groups() { return read("/proc/self/gid_map"); }

    bool is_whole() const { return ranges_.size() == 1 && ranges_.front().count == UINT32_MAX; }
    uint32_t first_inside() const { return ranges_.empty() ? overflow_id : ranges_.front().inside; }

    uint32_t outside(uint32_t id) const {
        for (const Range& range : ranges_) {
            if (id >= range.inside && id - range.inside < range.count)
                return id - range.inside + range.outside;
        }
        return overflow_id;
    }

    std::optional<uint32_t> inside(uint32_t id) const {
        for (const Range& range : ranges_) {
            if (id >= range.outside && id - range.outside < range.count)
                return id - range.outside + range.inside;
        }
        return std::nullopt;
    }

private:
    struct Range {
        uint32_t inside = 0;
        uint32_t outside = 0;
        uint32_t count = UINT32_MAX;
    };

    static IdMap read(const char* path) {
        IdMap map;
        std::ifstream lines(path);
        if (lines.is_open()) map.ranges_.clear();
        for (Range range; lines >> range.inside >> range.outside >> range.count;)
            map.ranges_.push_back(range);
        return map;
    }

    std::vector<Range> ranges_{Range{0, 0, UINT32_MAX}};
};

inline uint32_t outer_uid() {
    return IdMap::of_users().outside(geteuid());
}

// Capabilities that are held in one lift none of the host's limits.
inline bool is_in_user_namespace() {
    return !IdMap::of_users().is_whole();
}

} // namespace nfsrdma::base
