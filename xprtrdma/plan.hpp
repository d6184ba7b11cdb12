// Chooses the chunks for one call (RFC 8166, section 3.5; RFC 8267).
#pragma once

#include "rpc/call.hpp"

namespace nfsrdma::rdma {

// In the order of the names in the xprtrdma_marshal event.
enum class CallForm : uint8_t { inline_message, read_chunk, position_zero };
enum class ReplyForm : uint8_t { inline_message, write_chunk, reply_chunk };

struct PlanLimits {
    // Both include the transport header.
    size_t send_threshold = 0;
    size_t receive_threshold = 0;
    size_t max_segments = 0; // in one chunk
    // Unregistered memory in smaller pieces than this is copied: that is cheaper than pinning it.
    size_t bounce_below = 0;
    // A server from before RFC 8797, such as illumos, may want room for the pad in a Write chunk.
    bool pads_sinks = false;
    // Whatever its size, and even if it is registered.
    bool copies_applications_memory = false;
};

struct ChunkPlan {
    size_t segments = 0;
    // If not 0, the chunk is a pool buffer of this size, and its data is copied in or out.
    size_t buffer_size = 0;
    // If not 0, it is copied because it has this many pieces.
    size_t excess_pieces = 0;
};

struct Plan {
    CallForm call_form = CallForm::inline_message;
    ReplyForm reply_form = ReplyForm::inline_message;
    ChunkPlan outgoing;
    ChunkPlan incoming;

    size_t keys() const { return outgoing.segments + incoming.segments; }
    bool is_direct() const { return outgoing.buffer_size + incoming.buffer_size == 0; }
    size_t header_size() const;
};

// Linux's server mishandles a Write chunk beside a Reply chunk, and a Read chunk beside a
// position-zero one, so a long message always carries its payload inside it.
Plan plan_chunks(const rpc::Call::Shape& call, size_t max_reply, const io::Payload& sink,
                 const PlanLimits& limits);

} // namespace nfsrdma::rdma
