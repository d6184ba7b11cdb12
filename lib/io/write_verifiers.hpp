// What each server's COMMIT must return for some written data to be stable (RFC 1813, section 3.3.7).
#pragma once

#include <boost/container/small_vector.hpp>

#include "lib/proto/data.hpp"

namespace nfsrdma {

class WriteVerifiers { // NOLINT(bugprone-exception-escape): moving a small_vector allocates nothing
public:
    struct Expected {
        ServerId server;
        // Unset if the server gave two. It has then restarted in between, and no COMMIT vouches for all.
        std::optional<Verifier> verifier;
        bool operator==(const Expected&) const = default;
    };

    void add(const Expected& added) {
        const auto known = std::ranges::find(expected_, added.server, &Expected::server);
        if (known == expected_.end()) return expected_.push_back(added);
        if (known->verifier != added.verifier) known->verifier.reset();
    }
    void add(const WriteReply& reply) {
        if (reply.stability != Stability::file_sync) add(Expected{reply.server, reply.verifier});
    }
    void add(const WriteVerifiers& others) {
        for (const Expected& each : others) add(each);
    }

    bool is_stable() const { return expected_.empty(); }
    // Then the metadata server learns of the data only by the commit.
    bool has_data_servers() const {
        return std::ranges::count(expected_, ServerId::by_layout, &Expected::server) > 0;
    }
    bool is_covered_by(const WriteVerifiers& committed) const {
        return std::ranges::all_of(
            expected_, [&](const Expected& each) { return std::ranges::count(committed, each) > 0; });
    }

    const Expected* begin() const { return expected_.data(); }
    const Expected* end() const { return begin() + expected_.size(); }

private:
    boost::container::small_vector<Expected, 1> expected_;
};

} // namespace nfsrdma
