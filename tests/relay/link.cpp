#include "tests/relay/link.hpp"

#include <string_view>

namespace nfsrdma::relay {
namespace {

using rdma::iwarp::Opcode;

// RFC 5044, section 7.1, and RFC 6581, section 6.
constexpr std::string_view request_key = "MPA ID Req Frame";
constexpr std::string_view reply_key = "MPA ID Rep Frame";
constexpr size_t handshake_size = 20;
constexpr size_t depths_size = 4;
constexpr std::byte crc_flag{0x40};
constexpr std::byte enhanced_flag{0x10};
constexpr std::byte revision{2};
constexpr uint16_t depth_mask = 0x3fff;
// Beside the inbound depth it means peer-to-peer mode, and beside the outbound one a start by an empty Write.
constexpr uint16_t start_flag = 0x8000;

// Within the largest ULPDU, and within a segment of the loopback device.
constexpr size_t frame_payload = 64000;
// Read Responses come in order, so one name serves for every sink.
constexpr uint32_t sink_stag = 0x100;
constexpr size_t crc_size = 4;

uint32_t crc_of(io::ConstBytes frame) {
    rdma::iwarp::Crc sum;
    sum.add(frame.first(frame.size() - crc_size));
    return boost::endian::endian_reverse(sum.value());
}

} // namespace

Link::Link(io::Loop& loop, io::Descriptor socket, Handler& handler, bool sends_private_data)
    : handler_(handler),
      sends_private_data_(sends_private_data),
      socket_(
          loop, std::move(socket),
          [this](io::Bytes input) { return established_ ? take_frame(input) : take_handshake(input); },
          [this] { handler_.on_link_lost("closed"); }) {}

size_t Link::fail(const char* why) {
    socket_.close();
    handler_.on_link_lost(why);
    return 0;
}

size_t Link::take_handshake(io::ConstBytes input) {
    if (input.size() < handshake_size) return 0;
    const size_t size = handshake_size + io::load_big<uint16_t>(&input[18]);
    if (!std::ranges::equal(input.first(request_key.size()), std::as_bytes(std::span(request_key))) ||
        (input[16] & enhanced_flag) != enhanced_flag || input[17] != revision ||
        size < handshake_size + depths_size) {
        return fail("violation");
    }
    if (input.size() < size) return 0;
    crc_ = (input[16] & crc_flag) == crc_flag;
    read_depth_ = io::load_big<uint16_t>(&input[handshake_size]) & depth_mask;
    // As Intel's adapters, it knows no other start.
    const auto has_start_flag = [&](size_t at) {
        return (io::load_big<uint16_t>(&input[at]) & start_flag) != 0;
    };
    if (read_depth_ == 0 || !has_start_flag(handshake_size) || !has_start_flag(handshake_size + 2))
        return fail("violation");
    peer_ = rdma::PrivateData::find_in(input.first(size).subspan(handshake_size + depths_size));

    // Like Linux, it leaves the flag for remote invalidation clear, and invalidates all the same.
    const auto encoded = rdma::PrivateData{false, inline_size, inline_size}.encode();
    const io::ConstBytes ours = std::span(encoded).first(sends_private_data_ ? encoded.size() : 0);
    if (!sends_private_data_) peer_ = {};
    const io::Bytes reply = socket_.queue(handshake_size + depths_size + ours.size());
    copy(std::as_bytes(std::span(reply_key)), reply.data());
    reply[16] = enhanced_flag | (input[16] & crc_flag);
    reply[17] = revision;
    io::store_big(&reply[18], static_cast<uint16_t>(depths_size + ours.size()));
    io::store_big(&reply[20], start_flag);
    io::store_big(&reply[22], static_cast<uint16_t>(start_flag | read_depth_));
    copy(ours, reply.last(ours.size()).data());
    established_ = true;
    return size;
}

size_t Link::take_frame(io::ConstBytes input) {
    if (input.size() < FrameHeader::untagged_size) return 0;
    const auto header = FrameHeader::parse(input);
    if (!header || !header->known_ddp_version || !header->known_rdmap_version) return fail("violation");
    const size_t size = header->size() + header->payload_size + header->trailer_size();
    if (input.size() < size) return 0;
    if (crc_ && crc_of(input.first(size)) != io::load_big<uint32_t>(&input[size - crc_size]))
        return fail("violation");
    on_frame(*header, input.subspan(header->size(), header->payload_size));
    return size;
}

void Link::on_frame(const FrameHeader& header, io::ConstBytes payload) {
    if (header.opcode == Opcode::read_response) {
        on_read_response(header, payload);
    } else if (header.opcode == Opcode::terminate) {
        fail("terminated");
    } else if (header.opcode == Opcode::write && payload.empty()) {
        is_client_ready_ = true; // or it is the client's nudge for siw's first-frame race
    } else if (!is_client_ready_ || header.opcode != Opcode::send || header.sequence != next_received_ ||
               header.offset != incoming_.size() || incoming_.size() + payload.size() > inline_size) {
        fail("violation");
    } else {
        incoming_.insert(incoming_.end(), payload.begin(), payload.end());
        if (!header.last) return;
        ++next_received_;
        handler_.on_send(incoming_);
        incoming_.clear();
    }
}

void Link::on_read_response(const FrameHeader& header, io::ConstBytes payload) {
    const size_t left = reads_.empty() ? 0 : reads_.front().source.length - reads_.front().received;
    if (reads_.empty() || header.stag != sink_stag || header.offset != reads_.front().received ||
        payload.size() > left || (header.last && payload.size() < left)) {
        fail("violation");
        return;
    }
    Read& read = reads_.front();
    copy(payload, read.destination + read.received);
    read.received += payload.size();
    if (!header.last) return;
    const uint64_t tag = read.tag;
    reads_.pop_front();
    --reads_requested_;
    request_reads();
    handler_.on_read(tag);
}

void Link::read(const rdma::Segment& source, std::byte* destination, uint64_t tag) {
    reads_.push_back({source, destination, tag});
    request_reads();
}

void Link::request_reads() {
    for (; reads_requested_ < std::min(reads_.size(), read_depth_); ++reads_requested_) {
        const rdma::Segment& source = reads_[reads_requested_].source;
        std::array<std::byte, rdma::iwarp::ReadRequest::size> request{};
        xdr::Encoder encoder(request);
        encoder(sink_stag, uint64_t{0}, source.length, source.handle, source.offset);
        queue_frame({.opcode = Opcode::read_request,
                     .queue = rdma::iwarp::Queue::read_request,
                     .sequence = next_read_++},
                    request);
    }
}

void Link::send(io::ConstBytes message, std::optional<uint32_t> invalidate) {
    if (!established_) return;
    queue_message({.opcode = invalidate ? Opcode::send_invalidate : Opcode::send,
                   .stag = invalidate.value_or(0),
                   .sequence = next_send_++},
                  message);
}

void Link::write(uint32_t handle, uint64_t offset, io::ConstBytes data) {
    queue_message({.opcode = Opcode::write, .tagged = true, .stag = handle, .offset = offset}, data);
}

void Link::queue_message(FrameHeader header, io::ConstBytes message) {
    do {
        const size_t size = std::min(message.size(), frame_payload);
        header.last = size == message.size();
        queue_frame(header, message.first(size));
        header.offset += size;
        message = message.subspan(size);
    } while (!message.empty());
}

void Link::queue_frame(FrameHeader header, io::ConstBytes payload) {
    header.payload_size = payload.size();
    const io::Bytes frame = socket_.queue(header.size() + payload.size() + header.trailer_size());
    header.write(frame);
    copy(payload, frame.subspan(header.size()).data());
    std::ranges::fill(frame.last(header.trailer_size()), std::byte{0});
    if (crc_) io::store_big(frame.last(crc_size).data(), crc_of(frame));
    if (std::exchange(damage_, false)) frame[header.size() + payload.size() / 2] ^= std::byte{1};
}

} // namespace nfsrdma::relay
