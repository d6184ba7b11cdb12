// Tells the trace's readers which process and which path the numbers in fuse_done stand for.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <unordered_map>
#include <unordered_set>

namespace nfsrdma::fuse {

class Connection;

// A reader could not find out by itself: by the time that it looks, a short-lived process has gone.
class Introductions {
public:
    // For the request that is being dispatched, while that is traced.
    void introduce(Connection& connection, pid_t thread);

private:
    std::unordered_map<pid_t, unsigned> requests_by_thread_;
    std::unordered_set<uint64_t> nodes_;
    uint64_t audience_ = 0;
    uint64_t since_ns_ = 0;
};

} // namespace nfsrdma::fuse
