// The frames of an iWARP server, built without the product's framing or its CRC library.
#pragma once

#include "tests/unit/support.hpp"

namespace nfsrdma::test::iwarp {

inline constexpr uint32_t mpa_markers = 0x80;
inline constexpr uint32_t mpa_crc = 0x40;
inline constexpr uint32_t mpa_reject = 0x20;
inline constexpr uint32_t mpa_enhanced = 0x10;

// The DDP and RDMAP control bytes.
inline constexpr uint32_t last = 0x4000;
inline constexpr uint32_t op_write = 0x8140;
inline constexpr uint32_t op_read_request = 0x0141;
inline constexpr uint32_t op_read_response = 0x8142;
inline constexpr uint32_t op_send = 0x0143;
inline constexpr uint32_t op_send_invalidate = 0x0144;
inline constexpr uint32_t op_terminate = 0x0147;

inline constexpr uint32_t sink_stag = 0x5151;
inline constexpr uint64_t sink_offset = 0x7'0000'0000;

inline uint32_t crc32c(const Blob& bytes) {
    uint32_t sum = UINT32_MAX;
    for (const std::byte byte : bytes) {
        sum ^= std::to_integer<uint32_t>(byte);
        for (int bit = 0; bit < 8; ++bit) sum = sum >> 1 ^ (sum & 1) * 0x82f63b78;
    }
    return ~sum;
}

inline Blob mpa_reply(uint32_t flags, uint32_t revision, const Blob& private_data) {
    return bytes_of("MPA ID Rep Frame") +
           words({flags << 24 | revision << 16 | static_cast<uint32_t>(private_data.size())}) + private_data;
}

// `rest` is all that follows the control bytes.
inline Blob fpdu(uint32_t control, const Blob& rest, bool crc) {
    Blob frame = words({static_cast<uint32_t>(rest.size() + 2) << 16 | control}) + rest;
    frame.resize((frame.size() + 3) / 4 * 4);
    Blob sum = words({crc ? crc32c(frame) : 0});
    std::ranges::reverse(sum);
    return frame + sum;
}

} // namespace nfsrdma::test::iwarp
