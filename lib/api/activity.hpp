// An operation in progress, which can be cancelled.
#pragma once

#include <optional>

#include "rpc/io/cancellation.hpp"

namespace nfsrdma::api {

struct Activity : io::ListHook<> {
    // `all` belongs to `loop`.
    Activity(io::Loop& loop, io::List<Activity>& all, io::TimePoint deadline, std::optional<const void*> tag)
        : cancellation(loop, deadline), user_data(tag) {
        all.push_back(*this);
    }

    io::Cancellation cancellation;
    std::optional<const void*> user_data; // of an asynchronous one
};

} // namespace nfsrdma::api
