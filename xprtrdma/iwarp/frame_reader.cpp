#include "xprtrdma/iwarp/frame_reader.hpp"

#include <boost/endian/conversion.hpp>

#include <cstring>

namespace nfsrdma::rdma::iwarp {
namespace {

constexpr int max_reads_per_turn = 256;

} // namespace

Result<void> FrameReader::read_from(io::Stream& stream) {
    for (int reads = 0; reads < max_reads_per_turn; ++reads) {
        TRY_ASSIGN(const bool more, receive(stream));
        TRY(advance());
        if (!more) break;
    }
    return {};
}

// Looks ahead by one header and no further, so at most four bytes of any payload are ever copied.
Result<bool> FrameReader::receive(io::Stream& stream) {
    const io::Bytes unfilled = frame_ ? payload_.subspan(placed_) : io::Bytes();
    const size_t edge_room = (frame_ ? frame_->trailer_size() : 0) + FrameHeader::untagged_size - edge_size_;
    std::array<iovec, 2> vectors{
        {{unfilled.data(), unfilled.size()}, {edge_.data() + edge_size_, edge_room}}};
    TRY_ASSIGN(const size_t count, stream.receive(vectors));
    const size_t direct = std::min(count, unfilled.size());
    placed_ += direct;
    edge_size_ += count - direct;
    return count == unfilled.size() + edge_room;
}

Result<void> FrameReader::advance() {
    for (;;) {
        if (frame_) {
            if (placed_ < payload_.size() || edge_size_ < frame_->trailer_size()) return {};
            const FrameHeader header = *frame_;
            TRY(end_frame(header));
        } else {
            if (edge_size_ < FrameHeader::tagged_size || edge_size_ < FrameHeader::size_from(edge()))
                return {};
            TRY(begin_frame(FrameHeader::size_from(edge())));
        }
    }
}

Result<void> FrameReader::begin_frame(size_t header_size) {
    const auto header = FrameHeader::parse(edge());
    latest_header_size_ = header ? header_size : 0;
    std::copy_n(edge_.begin(), latest_header_size_, latest_header_.begin());
    if (!header) return fault(Fault::catastrophic, "a frame shorter than its header");
    if (!header->known_ddp_version)
        return fault(header->tagged ? Fault::bad_tagged_version : Fault::bad_untagged_version,
                     "an unknown DDP version");
    if (!header->known_rdmap_version) return fault(Fault::bad_version, "an unknown RDMAP version");
    TRY_ASSIGN(payload_, handler_.destination_for(*header));
    frame_ = header;
    sum_ = {};
    if (crc_) sum_.add(edge().first(header_size));
    drop_from_edge(header_size);
    placed_ = std::min(edge_size_, payload_.size());
    std::copy_n(edge_.begin(), placed_, payload_.begin());
    drop_from_edge(placed_);
    return {};
}

// A bad CRC ends the connection, so no call completes with the bytes that were placed.
Result<void> FrameReader::end_frame(const FrameHeader& header) {
    const size_t pad = header.trailer_size() - 4;
    if (crc_) {
        sum_.add(payload_);
        sum_.add(edge().first(pad));
        const uint32_t sent =
            boost::endian::load_little_u32(reinterpret_cast<const unsigned char*>(&edge_[pad]));
        if (sent != sum_.value()) return fault(Fault::bad_crc, "a frame with a wrong CRC");
    }
    drop_from_edge(header.trailer_size());
    frame_.reset();
    return handler_.on_frame(header);
}

void FrameReader::drop_from_edge(size_t count) {
    edge_size_ -= count;
    std::memmove(edge_.data(), edge_.data() + count, edge_size_);
}

} // namespace nfsrdma::rdma::iwarp
