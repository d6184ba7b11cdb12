// The transport header of RPC-over-RDMA version 1 (RFC 8166, section 4).
#pragma once

#include "rpc/io/result.hpp"
#include "rpc/xdr/decoder.hpp"
#include "rpc/xdr/encoder.hpp"

namespace nfsrdma::rdma {

inline constexpr uint32_t protocol_version = 1;
// All that a server has to accept in one chunk (RFC 8267, section 6.4.2).
inline constexpr size_t max_segments = 16;

enum class MessageType : uint32_t { msg = 0, nomsg = 1, done = 3, error = 4 };
enum class ErrorCode : uint32_t { vers = 1, chunk = 2 };

// It has no initialisers, so that a header need not clear the room for 48 of them.
struct Segment {
    uint32_t handle;
    uint32_t length;
    uint64_t offset;
    XDR_FIELDS { codec(self.handle, self.length, self.offset); }
};

class Chunk { // NOLINT(*-member-init): only count_ segments are read
public:
    std::span<const Segment> segments() const { return {segments_.data(), count_}; }
    bool empty() const { return count_ == 0; }
    bool full() const { return count_ == max_segments; }
    void add(const Segment& segment) { segments_.at(count_++) = segment; }

private:
    size_t count_ = 0;
    std::array<Segment, max_segments> segments_;
};

// Holds at most one chunk of each kind. Linux's server mishandles calls with more, so none is ever
// sent, and a reply may only return what its call offered.
struct Header {
    static constexpr size_t fixed_size = 16;

    uint32_t xid = 0;
    uint32_t version = protocol_version;
    uint32_t credits = 0;
    MessageType type = MessageType::msg;

    uint32_t read_position = 0;
    Chunk read;
    Chunk write;
    Chunk reply;

    ErrorCode error = ErrorCode::chunk;
    uint32_t lowest_version = 0;
    uint32_t highest_version = 0;

    void encode(xdr::Encoder& encoder) const;
    // Even after a failure the four fixed fields are set, if the input held them.
    Result<void> decode(xdr::Decoder& decoder);

    static constexpr size_t size_with(size_t read_segments, size_t write_segments, size_t reply_segments) {
        return 28 + 24 * read_segments + (write_segments > 0 ? 8 + 16 * write_segments : 0) +
               (reply_segments > 0 ? 4 + 16 * reply_segments : 0);
    }
};

// The server has broken the protocol, and the connection cannot be trusted any further.
Error violation(const std::string& what);

} // namespace nfsrdma::rdma
