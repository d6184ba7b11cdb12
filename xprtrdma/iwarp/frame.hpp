// One FPDU: MPA's framing (RFC 5044) around a DDP segment (RFC 5041) of an RDMAP message (RFC 5040).
#pragma once

#include <optional>

#include "rpc/io/result.hpp"
#include "rpc/io/stream.hpp"

namespace nfsrdma::rdma::iwarp {

enum class Opcode : uint8_t {
    write = 0,
    read_request = 1,
    read_response = 2,
    send = 3,
    send_invalidate = 4,
    send_solicited = 5,
    send_solicited_invalidate = 6,
    terminate = 7,
};

enum class Queue : uint32_t { send = 0, read_request = 1, terminate = 2 };

struct FrameHeader {
    // Both count MPA's length field.
    static constexpr size_t tagged_size = 16;
    static constexpr size_t untagged_size = 20;

    Opcode opcode = Opcode::send;
    bool tagged = false;
    bool last = true;
    bool known_ddp_version = true;
    bool known_rdmap_version = true;
    uint32_t stag = 0;   // where a tagged segment goes, or what a Send invalidates
    uint64_t offset = 0; // in the tagged buffer, or in the message
    Queue queue = Queue::send;
    uint32_t sequence = 0;
    size_t payload_size = 0;

    size_t size() const { return tagged ? tagged_size : untagged_size; }
    // The pad and the CRC field, which is there even with CRC off.
    size_t trailer_size() const { return (4 - payload_size % 4) % 4 + 4; }

    static size_t size_from(io::ConstBytes first_three_bytes);
    // Empty if the frame is shorter than its own header.
    static std::optional<FrameHeader> parse(io::ConstBytes bytes);
    void write(io::Bytes bytes) const;
};

struct ReadRequest {
    static constexpr size_t size = 28;

    uint32_t sink_stag = 0;
    uint64_t sink_offset = 0;
    uint32_t length = 0;
    uint32_t source_stag = 0;
    uint64_t source_offset = 0;

    static ReadRequest parse(io::ConstBytes bytes);
};

class Crc {
public:
    void add(io::ConstBytes bytes);
    uint32_t value() const { return ~state_; }

private:
    uint32_t state_ = UINT32_MAX;
};

enum class Ownership : uint8_t { copied, borrowed };

void queue_frame(io::Stream& stream, FrameHeader header, io::ConstBytes payload, Ownership ownership,
                 bool crc);

// The largest payload that keeps a frame within one TCP segment (RFC 5044, section 4.5).
size_t max_frame_payload(size_t tcp_segment_size);

// The first half of a Terminate's control field: layer, type and code (RFC 5040, section 4.8).
enum class Fault : uint16_t {
    read_invalid_stag = 0x0100,
    read_out_of_bounds = 0x0101,
    access_rights = 0x0102,
    cannot_invalidate = 0x0109,
    bad_version = 0x0205,
    unexpected_opcode = 0x0206,
    catastrophic = 0x0207,
    write_invalid_stag = 0x1100,
    write_out_of_bounds = 0x1101,
    bad_tagged_version = 0x1104,
    invalid_queue = 0x1201,
    no_buffer = 0x1202,
    invalid_sequence = 0x1203,
    invalid_message_offset = 0x1204,
    message_too_long = 0x1205,
    bad_untagged_version = 0x1206,
    bad_crc = 0x2002,
    insufficient_read_depth = 0x2006,
    no_matching_model = 0x2007,
};

// The error's status is the fault, for the Terminate that reports it.
Error fault(Fault fault, const char* what);

} // namespace nfsrdma::rdma::iwarp
