#include "xprtrdma/iwarp/frame.hpp"

#include <isa-l/crc.h>

#include "rpc/io/endian.hpp"

namespace nfsrdma::rdma::iwarp {
namespace {

constexpr uint8_t tagged_flag = 0x80;
constexpr uint8_t last_flag = 0x40;
constexpr uint8_t ddp_version = 0x01;
constexpr uint8_t ddp_version_mask = 0x03;
constexpr uint8_t rdmap_version = 0x40;
constexpr uint8_t rdmap_version_mask = 0xc0;
constexpr uint8_t opcode_mask = 0x0f;
constexpr size_t length_field = 2;

} // namespace

size_t FrameHeader::size_from(io::ConstBytes first_three_bytes) {
    return (std::to_integer<uint8_t>(first_three_bytes[2]) & tagged_flag) != 0 ? tagged_size : untagged_size;
}

std::optional<FrameHeader> FrameHeader::parse(io::ConstBytes bytes) {
    const auto ddp = std::to_integer<uint8_t>(bytes[2]);
    const auto rdmap = std::to_integer<uint8_t>(bytes[3]);
    FrameHeader header;
    header.opcode = static_cast<Opcode>(rdmap & opcode_mask);
    header.tagged = (ddp & tagged_flag) != 0;
    header.last = (ddp & last_flag) != 0;
    header.known_ddp_version = (ddp & ddp_version_mask) == ddp_version;
    header.known_rdmap_version = (rdmap & rdmap_version_mask) == rdmap_version;
    header.stag = io::load_big<uint32_t>(&bytes[4]);
    if (header.tagged) {
        header.offset = io::load_big<uint64_t>(&bytes[8]);
    } else {
        header.queue = static_cast<Queue>(io::load_big<uint32_t>(&bytes[8]));
        header.sequence = io::load_big<uint32_t>(&bytes[12]);
        header.offset = io::load_big<uint32_t>(&bytes[16]);
    }
    const size_t frame_size = length_field + io::load_big<uint16_t>(bytes.data());
    if (frame_size < header.size()) return std::nullopt;
    header.payload_size = frame_size - header.size();
    return header;
}

void FrameHeader::write(io::Bytes bytes) const {
    io::store_big(bytes.data(), static_cast<uint16_t>(size() - length_field + payload_size));
    bytes[2] = static_cast<std::byte>((tagged ? tagged_flag : 0) | (last ? last_flag : 0) | ddp_version);
    bytes[3] = static_cast<std::byte>(rdmap_version | static_cast<uint8_t>(opcode));
    io::store_big(&bytes[4], stag);
    if (tagged) {
        io::store_big(&bytes[8], offset);
    } else {
        io::store_big(&bytes[8], static_cast<uint32_t>(queue));
        io::store_big(&bytes[12], sequence);
        io::store_big(&bytes[16], static_cast<uint32_t>(offset));
    }
}

ReadRequest ReadRequest::parse(io::ConstBytes bytes) {
    return {io::load_big<uint32_t>(bytes.data()), io::load_big<uint64_t>(&bytes[4]),
            io::load_big<uint32_t>(&bytes[12]), io::load_big<uint32_t>(&bytes[16]),
            io::load_big<uint64_t>(&bytes[20])};
}

void Crc::add(io::ConstBytes bytes) {
    if (bytes.empty()) return;
    state_ = crc32_iscsi(reinterpret_cast<unsigned char*>(const_cast<std::byte*>(bytes.data())),
                         static_cast<int>(bytes.size()), state_);
}

void queue_frame(io::Stream& stream, FrameHeader header, io::ConstBytes payload, Ownership ownership,
                 bool crc) {
    header.payload_size = payload.size();
    const io::Bytes head = stream.queue_owned(header.size());
    header.write(head);
    Crc sum;
    if (crc) {
        sum.add(head);
        sum.add(payload);
    }
    if (ownership == Ownership::borrowed) {
        stream.queue_borrowed(payload);
    } else {
        io::copy_bytes(payload, stream.queue_owned(payload.size()).data());
    }
    const io::Bytes trailer = stream.queue_owned(header.trailer_size());
    if (!crc) return;
    sum.add(trailer.first(trailer.size() - 4));
    // Unlike every other field, the CRC goes least significant byte first.
    boost::endian::store_little_u32(reinterpret_cast<unsigned char*>(trailer.last(4).data()), sum.value());
}

size_t max_frame_payload(size_t tcp_segment_size) {
    constexpr size_t least_ulpdu = 128;
    constexpr size_t largest_ulpdu = 64768;
    const size_t overhead = 6 + tcp_segment_size % 4;
    const size_t ulpdu =
        std::clamp(tcp_segment_size - std::min(tcp_segment_size, overhead), least_ulpdu, largest_ulpdu);
    return (ulpdu - (FrameHeader::untagged_size - length_field)) / 4 * 4;
}

Error fault(Fault fault, const char* what) {
    return {Layer::transport, EPROTO, std::string("the server broke the iWARP protocol: ") + what,
            static_cast<uint32_t>(fault)};
}

} // namespace nfsrdma::rdma::iwarp
