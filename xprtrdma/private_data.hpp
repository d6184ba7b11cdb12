// What the two ends tell each other while connecting (RFC 8797).
#pragma once

#include <array>

#include "rpc/io/memory.hpp"

namespace nfsrdma::rdma {

struct PrivateData {
    static constexpr size_t size_unit = 1024;

    // The defaults are what a peer that sends nothing can do.
    bool accepts_remote_invalidation = false;
    size_t send_size = size_unit;
    size_t receive_size = size_unit;
    bool was_sent = true;

    std::array<std::byte, 8> encode() const;
    static PrivateData find_in(io::ConstBytes bytes);
};

} // namespace nfsrdma::rdma
