// Remembers where each source with several names was copied to, so that its other names become links.
#pragma once

#include <mutex>

#include "cli/identity.hpp"

namespace nfsrdma::cli {

class HardLinks {
public:
    struct Copy {
        Place from;
        Place to;
    };
    struct Family {
        // Held while one of its names is copied.
        std::mutex turn;
        std::vector<Copy> copies;

        // Two servers may have the same numbers for different files.
        const Place* copy_of(const Place& source) const {
            const auto found = std::ranges::find_if(
                copies, [&](const Copy& copy) { return is_same_file(copy.from, source); });
            return found != copies.end() ? &found->to : nullptr;
        }
    };

    Family& family_of(const Attributes& source) {
        const std::lock_guard lock(mutex_);
        return families_[{source.fsid, source.fileid}];
    }

private:
    std::mutex mutex_;
    std::map<std::pair<uint64_t, uint64_t>, Family> families_;
};

} // namespace nfsrdma::cli
