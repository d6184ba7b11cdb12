// What a user may tune in RPC-over-RDMA.
#pragma once

#include <cstddef>

namespace nfsrdma::rdma {

struct Settings {
    size_t inline_size = 4096;
    bool chooses_inline_size = true; // and may raise that
    size_t credits = 128;
    size_t callback_credits = 0; // each takes a Receive beyond those of the calls
    size_t keys = 256;
    bool remote_invalidation = true;
    bool memory_windows = true;
    size_t threads = 1;     // of the client, each with an equal share of the memory that it may lock
    size_t connections = 1; // of each thread, which have that share in common
    bool reserves_probe_credit = false;
};

} // namespace nfsrdma::rdma
