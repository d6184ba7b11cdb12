#include "xprtrdma/iwarp/queue_pair.hpp"

#include <fmt/format.h>

#include "xprtrdma/iwarp/mpa.hpp"

namespace nfsrdma::rdma::iwarp {
namespace {

constexpr int max_batches_per_turn = 8;
constexpr uint16_t siw_bad_crc = 0x0202;

bool is_send(Opcode opcode) {
    return opcode >= Opcode::send && opcode <= Opcode::send_solicited_invalidate;
}

template <class Item>
Result<void> append(boost::circular_buffer<Item>& queue, std::span<const Item> batch) {
    if (batch.size() > queue.reserve()) return Error(Layer::transport, ENOMEM, "a work queue overflowed");
    for (const Item& item : batch) queue.push_back(item);
    return {};
}

} // namespace

QueuePair::QueuePair(io::Stream& stream, QueueDepths depths)
    : stream_(stream),
      work_(depths.send + 1),
      receives_(depths.receive),
      responses_(inbound_read_depth),
      completions_(depths.send + depths.receive) {}

void QueuePair::start(bool crc) {
    crc_ = crc;
    frame_payload_ = max_frame_payload(stream_.segment_size());
    reader_.emplace(static_cast<FrameReader::Handler&>(*this), crc);
}

Result<void> QueuePair::post(std::span<const WorkRequest> batch) {
    return append(work_, batch);
}

Result<void> QueuePair::post(std::span<const ReceiveRequest> batch) {
    return append(receives_, batch);
}

size_t QueuePair::poll(std::span<Completion> completions) {
    const size_t count = std::min(completions.size(), completions_.size());
    std::copy_n(completions_.begin(), count, completions.begin());
    completions_.erase_begin(count);
    return count;
}

Result<void> QueuePair::receive() {
    return reader_ ? reader_->read_from(stream_) : Result<void>();
}

Result<io::Bytes> QueuePair::destination_for(const FrameHeader& header) {
    if (header.tagged) {
        if (header.opcode != Opcode::write)
            return fault(Fault::unexpected_opcode, "a Read Response that nobody asked for");
        // The STag of an empty segment must not be checked (RFC 5041, section 5.2).
        if (header.payload_size == 0) return io::Bytes();
        TRY_ASSIGN(const auto target,
                   stags_.resolve(header.stag, header.offset, header.payload_size, Access::remote_write));
        return target.memory;
    }
    if (is_send(header.opcode)) return destination_for_send(header);
    if (header.opcode == Opcode::read_request) {
        if (header.queue != Queue::read_request)
            return fault(Fault::invalid_queue, "a Read Request on the wrong queue");
        if (header.sequence != next_read_sequence_)
            return fault(Fault::invalid_sequence, "a Read Request out of sequence");
        if (header.payload_size != ReadRequest::size || header.offset != 0 || !header.last) {
            return fault(Fault::catastrophic, "a malformed Read Request");
        }
    } else if (header.opcode != Opcode::terminate) {
        return fault(Fault::unexpected_opcode, "an unknown operation");
    }
    if (header.payload_size > control_.size()) return fault(Fault::message_too_long, "an overlong Terminate");
    return io::Bytes(control_).first(header.payload_size);
}

Result<io::Bytes> QueuePair::destination_for_send(const FrameHeader& header) {
    if (header.queue != Queue::send) return fault(Fault::invalid_queue, "a Send on the wrong queue");
    if (header.sequence != next_received_sequence_)
        return fault(Fault::invalid_sequence, "a Send out of sequence");
    if (receives_.empty()) return fault(Fault::no_buffer, "more Sends than it had credits for");
    if (header.offset != received_of_message_)
        return fault(Fault::invalid_message_offset, "a Send with a gap in it");
    const io::Bytes room = receives_.front().buffer.subspan(received_of_message_);
    if (header.payload_size > room.size())
        return fault(Fault::message_too_long, "a Send too long for its Receive");
    return room.first(header.payload_size);
}

Result<void> QueuePair::on_frame(const FrameHeader& header) {
    if (header.tagged) return {};
    if (header.opcode == Opcode::read_request) return on_read_request();
    if (header.opcode == Opcode::terminate) return peer_terminated(header.payload_size);
    return on_send_segment(header);
}

Result<void> QueuePair::on_send_segment(const FrameHeader& header) {
    received_of_message_ += header.payload_size;
    if (!header.last) return {};
    Completion completion{
        receives_.front().id, Status::success, 0, static_cast<uint32_t>(received_of_message_), {}};
    if (header.opcode == Opcode::send_invalidate || header.opcode == Opcode::send_solicited_invalidate) {
        TRY(invalidate(header.stag));
        completion.invalidated = header.stag;
    }
    completions_.push_back(completion);
    receives_.pop_front();
    received_of_message_ = 0;
    ++next_received_sequence_;
    return {};
}

Result<void> QueuePair::on_read_request() {
    ++next_read_sequence_;
    if (responses_.full()) return fault(Fault::no_buffer, "more RDMA Reads in flight than were agreed");
    const auto request = ReadRequest::parse(control_);
    StagTable::Target source{nullptr, {}};
    if (request.length > 0) {
        TRY_ASSIGN(source, stags_.resolve(request.source_stag, request.source_offset, request.length,
                                          Access::remote_read));
        ++source.key->responses_unframed;
    }
    responses_.push_back({source.key, source.memory, request.sink_stag, request.sink_offset});
    return {};
}

// Raw, because siw on a little-endian host swaps the two halves of the first byte.
Error QueuePair::peer_terminated(size_t size) const {
    const io::ConstBytes control = io::ConstBytes(control_).first(std::min<size_t>(size, 4));
    // A frame that was damaged on its way is no fault of the call's, and sending that again may well succeed.
    const auto code = io::load_big<uint16_t>(control_.data());
    const bool is_bad_crc =
        size >= 2 && (code == static_cast<uint16_t>(Fault::bad_crc) || code == siw_bad_crc);
    return {
        Layer::transport, is_bad_crc ? EBADMSG : EPROTO,
        fmt::format("the server terminated the connection (control bytes {:02x})", fmt::join(control, " "))};
}

// A server that replies while its own Read or Write is under way leaves the socket using the
// memory, and then only the end of the connection can fence it.
Result<void> QueuePair::invalidate(uint32_t stag) {
    SoftKey* key = stags_.find(stag);
    if (key == nullptr) return fault(Fault::cannot_invalidate, "it invalidated a key that is not valid");
    bool in_use = key->responses_unframed > 0 || key->borrowed_until > stream_.bytes_sent();
    if (reader_) {
        const auto& incoming = reader_->frame_in_progress();
        in_use = in_use || (incoming && incoming->tagged && incoming->stag == stag);
    }
    if (in_use) return fault(Fault::cannot_invalidate, "it replied while still using the call's memory");
    key->valid = false;
    return {};
}

// Messages never interleave, but a Send goes before any Read Response that has not begun.
Result<bool> QueuePair::transmit() {
    for (int batch = 0; batch < max_batches_per_turn; ++batch) {
        TRY_ASSIGN(const bool drained, stream_.send());
        if (!drained || (work_.empty() && responses_.empty())) return false;
        // The segment size follows the path's MTU and the server's window (RFC 5044, section 4.5).
        if (!response_begun_ && !responses_.empty())
            frame_payload_ = max_frame_payload(stream_.segment_size());
        while (!stream_.batch_is_full() && !(work_.empty() && responses_.empty())) {
            if (response_begun_ || work_.empty()) {
                frame_response_segment();
            } else {
                TRY(execute(work_.front()));
                work_.pop_front();
            }
        }
    }
    return true;
}

Result<void> QueuePair::execute(const WorkRequest& work) {
    switch (work.kind) {
    case WorkRequest::Kind::register_key: static_cast<SoftKey*>(work.key)->valid = true; break;
    case WorkRequest::Kind::send: frame_send(work.message); break;
    case WorkRequest::Kind::invalidate_key: TRY(invalidate(work.key->segment.handle)); break;
    case WorkRequest::Kind::empty_write:
        queue_frame(stream_, {.opcode = Opcode::write, .tagged = true, .stag = empty_write_handle}, {},
                    Ownership::copied, crc_);
        break;
    }
    if (work.signaled) completions_.push_back({work.id, Status::success, 0, 0, {}});
    return {};
}

void QueuePair::frame_send(io::ConstBytes message) {
    FrameHeader header{.last = false, .sequence = next_sent_sequence_++};
    while (!header.last) {
        const size_t size = std::min(message.size() - header.offset, frame_payload_);
        header.last = header.offset + size == message.size();
        queue_frame(stream_, header, message.subspan(header.offset, size), Ownership::copied, crc_);
        header.offset += size;
    }
}

void QueuePair::frame_response_segment() {
    ReadResponse& response = responses_.front();
    const size_t size = std::min(response.unsent.size(), frame_payload_);
    response_begun_ = size < response.unsent.size();
    const FrameHeader header{.opcode = Opcode::read_response,
                             .tagged = true,
                             .last = !response_begun_,
                             .stag = response.sink_stag,
                             .offset = response.sink_offset};
    queue_frame(stream_, header, response.unsent.first(size), Ownership::borrowed, crc_);
    response.unsent = response.unsent.subspan(size);
    response.sink_offset += size;
    if (response_begun_) return;
    if (response.key != nullptr) {
        --response.key->responses_unframed;
        response.key->borrowed_until = stream_.bytes_queued();
    }
    responses_.pop_front();
}

// Any fault but MPA's names the segment that caused it, and a refused Read its request too
// (RFC 5040, figure 10).
void QueuePair::terminate(Fault fault) {
    constexpr uint16_t with_segment = 0xc000;
    constexpr uint16_t with_read_request = 0x2000;
    if (stream_.bytes_sent() < stream_.bytes_queued()) return;
    const io::ConstBytes segment =
        reader_ && fault < Fault::bad_crc ? reader_->latest_header() : io::ConstBytes();
    const io::ConstBytes request =
        fault <= Fault::access_rights ? io::ConstBytes(control_).first(ReadRequest::size) : io::ConstBytes();

    std::vector<std::byte> message(4);
    io::store_big(message.data(), static_cast<uint16_t>(fault));
    io::store_big(&message[2], static_cast<uint16_t>((segment.empty() ? 0 : with_segment) |
                                                     (request.empty() ? 0 : with_read_request)));
    for (const io::ConstBytes part : {segment, request})
        message.insert(message.end(), part.begin(), part.end());
    queue_frame(stream_, {.opcode = Opcode::terminate, .queue = Queue::terminate, .sequence = 1}, message,
                Ownership::copied, crc_);
    (void)stream_.send();
}

} // namespace nfsrdma::rdma::iwarp
