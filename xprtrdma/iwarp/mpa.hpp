// The frames that open an MPA connection (RFC 5044, section 7.1), in revision 2 (RFC 6581).
#pragma once

#include <optional>
#include <vector>

#include "rpc/io/memory.hpp"
#include "rpc/io/result.hpp"

namespace nfsrdma::rdma::iwarp {

// A power of two, because siw rounds its Read queue up to one and would exceed any other.
inline constexpr uint16_t inbound_read_depth = 64;

// Revision 1 has no Read depth, and Linux's server refuses a connection without one.
std::vector<std::byte> mpa_request(bool crc, io::ConstBytes private_data);

struct MpaReply {
    static constexpr size_t fixed_size = 20;

    bool crc = false;
    io::ConstBytes private_data;
    // In peer-to-peer mode, which makes that the first frame.
    bool awaits_empty_write = false;
    // Set if the server has accepted on terms that cannot be met. Its status is the fault for a Terminate.
    std::optional<Error> objection;

    // The whole frame's size, from its first fixed_size bytes.
    static Result<size_t> size_from(io::ConstBytes start);
    static Result<MpaReply> parse(io::ConstBytes frame);
};

} // namespace nfsrdma::rdma::iwarp
