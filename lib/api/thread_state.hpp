// What the C API keeps on each of a client's loops: the first thread's, which is home, and each worker's.
#pragma once

#include <optional>

#include "lib/api/registered_memory.hpp"
#include "lib/io/shared_loop.hpp"

namespace nfsrdma::api {

// An operation in progress, which can be cancelled.
struct Activity : io::ListHook<> {
    Activity(io::Loop& loop, io::TimePoint deadline, std::optional<const void*> tag)
        : cancellation(loop, deadline), user_data(tag) {}

    io::Cancellation cancellation;
    std::optional<const void*> user_data; // of an asynchronous one
};

struct ThreadState {
    explicit ThreadState(SharedLoop& owner) : shared_loop(owner) {}

    SharedLoop& shared_loop;
    // These belong to that loop.
    alignas(io::cache_line) RegisteredMemory memory;
    io::List<Activity> activities;
};

} // namespace nfsrdma::api
