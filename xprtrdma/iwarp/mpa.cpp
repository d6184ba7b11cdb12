#include "xprtrdma/iwarp/mpa.hpp"

#include <string_view>

#include "rpc/io/endian.hpp"
#include "xprtrdma/iwarp/frame.hpp"

namespace nfsrdma::rdma::iwarp {
namespace {

constexpr std::string_view request_key = "MPA ID Req Frame";
constexpr std::string_view reply_key = "MPA ID Rep Frame";
constexpr size_t flags_at = 16;
constexpr size_t revision_at = 17;
constexpr size_t length_at = 18;
constexpr size_t depths_size = 4;
constexpr size_t max_private_data = 512;

constexpr uint8_t markers_flag = 0x80;
constexpr uint8_t crc_flag = 0x40;
constexpr uint8_t reject_flag = 0x20;
constexpr uint8_t enhanced_flag = 0x10;
constexpr uint8_t revision = 2;
constexpr uint16_t depth_mask = 0x3fff;        // as a value: not negotiated
constexpr uint16_t peer_to_peer_flag = 0x8000; // beside the inbound depth
constexpr uint16_t empty_write_flag = 0x8000;  // beside the outbound one

Error refused(const char* why) {
    return {Layer::transport, ECONNREFUSED, why};
}

// RFC 6581, sections 9.1 and 9.2.
Error unmet(Fault fault, const char* why) {
    return {Layer::transport, ECONNREFUSED, why, static_cast<uint32_t>(fault)};
}

} // namespace

// The client speaks first anyway, but Intel's adapters accept only peer-to-peer mode. Its ORD stays 0.
std::vector<std::byte> mpa_request(bool crc, io::ConstBytes private_data) {
    std::vector<std::byte> frame(MpaReply::fixed_size + depths_size + private_data.size());
    std::ranges::copy(std::as_bytes(std::span(request_key)), frame.begin());
    frame[flags_at] = static_cast<std::byte>(enhanced_flag | (crc ? crc_flag : 0));
    frame[revision_at] = std::byte{revision};
    io::store_big(&frame[length_at], static_cast<uint16_t>(depths_size + private_data.size()));
    io::store_big(&frame[MpaReply::fixed_size],
                  static_cast<uint16_t>(peer_to_peer_flag | inbound_read_depth));
    io::store_big(&frame[MpaReply::fixed_size + 2], empty_write_flag);
    std::ranges::copy(private_data, frame.begin() + MpaReply::fixed_size + depths_size);
    return frame;
}

Result<size_t> MpaReply::size_from(io::ConstBytes start) {
    const size_t length = io::load_big<uint16_t>(&start[length_at]);
    if (!std::ranges::equal(start.first(reply_key.size()), std::as_bytes(std::span(reply_key))) ||
        length > max_private_data) {
        return refused("what listens there does not speak iWARP");
    }
    return fixed_size + length;
}

Result<MpaReply> MpaReply::parse(io::ConstBytes frame) {
    const auto flags = std::to_integer<uint8_t>(frame[flags_at]);
    const auto peer_revision = std::to_integer<uint8_t>(frame[revision_at]);
    if ((flags & reject_flag) != 0) return refused("the server rejected the connection");
    if ((flags & markers_flag) != 0) return refused("the server demands MPA markers");
    if (peer_revision == 0 || peer_revision > revision)
        return refused("the server answered in an unknown MPA revision");

    MpaReply reply{(flags & crc_flag) != 0, frame.subspan(fixed_size)};
    if (peer_revision < revision || (flags & enhanced_flag) == 0) return reply;
    if (reply.private_data.size() < depths_size) return refused("the server's MPA reply is truncated");
    const unsigned outbound_reads = io::load_big<uint16_t>(&reply.private_data[2]) & depth_mask;
    if (outbound_reads != depth_mask && outbound_reads > inbound_read_depth)
        reply.objection = unmet(Fault::insufficient_read_depth,
                                "the server wants more RDMA Reads in flight than it was offered");
    reply.awaits_empty_write = (io::load_big<uint16_t>(reply.private_data.data()) & peer_to_peer_flag) != 0;
    if (reply.awaits_empty_write && (io::load_big<uint16_t>(&reply.private_data[2]) & empty_write_flag) == 0)
        reply.objection =
            unmet(Fault::no_matching_model, "the server wants a peer-to-peer start that it was not offered");
    reply.private_data = reply.private_data.subspan(depths_size);
    return reply;
}

} // namespace nfsrdma::rdma::iwarp
