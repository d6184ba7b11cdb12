// Turns the server's reply into RDMA Writes and a Send as Linux does, or breaks it as the script says.
#include "tests/relay/connection.hpp"

namespace nfsrdma::relay {
namespace {

// Linux's defaults.
constexpr uint32_t usual_credits = 64;
constexpr uint32_t callback_credits = 2;

constexpr uint32_t overreach = 64;
constexpr std::byte garbage{0xee};

const rdma::Chunk& writable_chunk(const rdma::Header& header) {
    return header.write.empty() ? header.reply : header.write;
}

rdma::Chunk lengthened(const rdma::Chunk& offered) {
    rdma::Chunk chunk;
    for (const rdma::Segment& segment : offered.segments())
        chunk.add({segment.handle, segment.length + overreach, segment.offset});
    return chunk;
}

Message encode(const rdma::Header& header, io::ConstBytes body) {
    xdr::Encoder measure;
    header.encode(measure);
    Message message(measure.size() + xdr::padded(body.size()));
    xdr::Encoder encoder(message);
    header.encode(encoder);
    encoder.raw(body);
    return message;
}

// Keeps the header's fixed fields, and repeats `item` after `start` until the Send is full.
void make_endless(Message& message, std::initializer_list<uint32_t> start,
                  std::initializer_list<uint32_t> item) {
    message.resize(inline_size);
    xdr::Encoder encoder(io::Bytes(message).subspan(rdma::Header::fixed_size));
    for (const uint32_t word : start) encoder(word);
    while (encoder.size() < inline_size) {
        for (const uint32_t word : item) encoder(word);
    }
}

void break_send(Message& message, const Faults& faults) {
    if (faults.contains(Fault::endless_read_list)) make_endless(message, {}, {1, 0, 1, 0, 0, 0});
    if (faults.contains(Fault::endless_write_list)) make_endless(message, {0}, {1, 0});
    if (faults.contains(Fault::endless_segments)) make_endless(message, {0, 1, UINT32_MAX}, {0});
    if (faults.contains(Fault::truncated_header)) message.resize(rdma::Header::fixed_size);
    if (faults.contains(Fault::oversized_send)) message.resize(size_t{1} << 20, garbage);
}

Message wrongly_padded(io::ConstBytes data) {
    Message padded(data.begin(), data.end());
    padded.resize(data.size() + data.size() % xdr::unit);
    return padded;
}

void add_to_word(std::byte* word, uint32_t amount) {
    io::store_big(word, io::load_big<uint32_t>(word) + amount);
}

} // namespace

void Connection::answer(Call& call, io::Bytes reply) {
    const Faults& faults = call.faults;
    rdma::Header header;
    header.xid = call.header.xid;
    header.credits = faults.contains(Fault::credits) ? faults.at(Fault::credits) : usual_credits;
    if (faults.contains(Fault::mismatched_xid)) add_to_word(reply.data(), 1U << 30);
    if (faults.contains(Fault::bad_crc)) link_.damage_next_frame();
    misuse_keys(call);
    if (!place(call, header, reply)) {
        count("chunk_errors");
        header.type = rdma::MessageType::error;
        return link_.send(encode(header, {}));
    }
    if (faults.contains(Fault::long_segment)) {
        header.write = lengthened(call.header.write);
        header.reply = lengthened(call.header.reply);
    }
    Message message = encode(header, reply);
    break_send(message, faults);

    if (faults.contains(Fault::unknown_xid)) {
        Message stray = message;
        add_to_word(stray.data(), 1U << 31);
        for (uint32_t sent = 0; sent < faults.at(Fault::unknown_xid); ++sent) link_.send(stray);
    }
    const std::optional<uint32_t> key = key_to_invalidate(call);
    if (key) count("invalidations");
    link_.send(message, key);
    if (faults.contains(Fault::repeated_xid)) link_.send(message);

    const auto writable = writable_chunk(call.header).segments();
    if (writable.empty()) return;
    if (faults.contains(Fault::write_after_reply)) write_garbage(writable.front());
    if (faults.contains(Fault::write_at_next_call)) stale_segment_ = writable.front();
}

// Leaves in `reply` what goes inline. False if it fits nowhere (RFC 8166, section 4.5.3).
bool Connection::place(Call& call, rdma::Header& header, io::Bytes& reply) {
    if (!call.header.write.empty()) {
        const std::optional<size_t> position = find_read_data(call.procedure, reply);
        const size_t length = position ? io::load_big<uint32_t>(&reply[*position - xdr::unit]) : 0;
        const bool needs_pad = call.faults.contains(Fault::needs_pad_room);
        if ((needs_pad ? xdr::padded(length) : length) > capacity_of(call.header.write)) return false;
        count("write_chunks");
        if (length > 0 && call.faults.contains(Fault::wrong_byte)) reply[*position] ^= garbage;
        const io::ConstBytes data = reply.subspan(position.value_or(0), length);
        header.write = call.faults.contains(Fault::wrong_pad) ? fill(call.header.write, wrongly_padded(data))
                                                              : fill(call.header.write, data);
        if (position) {
            if (call.faults.contains(Fault::long_data)) add_to_word(&reply[*position - xdr::unit], overreach);
            // The data leaves the stream with its pad, and its length stays (RFC 8166, section 3.4.6).
            const io::Bytes tail = reply.subspan(*position + xdr::padded(length));
            std::memmove(reply.data() + *position, tail.data(), tail.size());
            reply = reply.first(*position + tail.size());
        }
    }
    if (call.header.reply.empty()) {
        const size_t size = rdma::Header::size_with(0, header.write.segments().size(), 0) + reply.size();
        return size <= std::min(inline_size, link_.peer().receive_size);
    }
    if (reply.size() > capacity_of(call.header.reply)) return false;
    count("reply_chunks");
    header.type = rdma::MessageType::nomsg;
    header.reply = fill(call.header.reply, std::exchange(reply, {}));
    return true;
}

rdma::Chunk Connection::fill(const rdma::Chunk& offered, io::ConstBytes data) {
    rdma::Chunk used;
    for (const rdma::Segment& segment : offered.segments()) {
        const size_t size = std::min<size_t>(segment.length, data.size());
        if (size > 0) link_.write(segment.handle, segment.offset, data.first(size));
        used.add({segment.handle, static_cast<uint32_t>(size), segment.offset});
        data = data.subspan(size);
    }
    return used;
}

void Connection::misuse_keys(const Call& call) {
    const auto has = [&](Fault fault) { return call.faults.contains(fault); };
    const auto read = [&](const rdma::Segment& source) {
        link_.read(source, forbidden_reads_.emplace_back(source.length).data(), forbidden_read);
    };
    const auto straddling = [](const rdma::Segment& segment, uint64_t edge) {
        return rdma::Segment{segment.handle, 2 * overreach, segment.offset + edge - overreach};
    };
    if (const auto writable = writable_chunk(call.header).segments(); !writable.empty()) {
        if (has(Fault::write_beyond)) write_garbage(straddling(writable.back(), writable.back().length));
        if (has(Fault::write_before)) write_garbage(straddling(writable.front(), 0));
        if (has(Fault::read_write_only)) read(writable.front());
    }
    if (const auto readable = call.header.read.segments(); !readable.empty()) {
        if (has(Fault::read_beyond)) read(straddling(readable.back(), readable.back().length));
        if (has(Fault::write_read_only)) write_garbage(readable.front());
    }
}

void Connection::write_garbage(const rdma::Segment& target) {
    link_.write(target.handle, target.offset, Message(target.length, garbage));
}

// Linux invalidates only if all the call's segments have one key (svc_rdma_get_inv_rkey).
std::optional<uint32_t> Connection::key_to_invalidate(const Call& call) const {
    if (call.faults.contains(Fault::foreign_key)) {
        for (const auto& [xid, other] : calls_) {
            const rdma::Chunk& chunk = writable_chunk(other.header);
            if (!chunk.empty()) return chunk.segments().front().handle;
        }
    }
    if (!link_.peer().accepts_remote_invalidation) return std::nullopt;
    std::optional<uint32_t> key;
    for (const rdma::Chunk* chunk : {&call.header.read, &call.header.write, &call.header.reply}) {
        for (const rdma::Segment& segment : chunk->segments()) {
            if (key && key != segment.handle) return std::nullopt;
            key = segment.handle;
        }
    }
    return key;
}

// Always inline (RFC 8167, section 5.3).
void Connection::send_callback(io::ConstBytes message) {
    if (record_ == nullptr) return;
    count("callbacks");
    rdma::Header header;
    header.xid = io::load_big<uint32_t>(message.data());
    header.credits = callback_credits;
    link_.send(encode(header, message));
}

void Connection::call_back() {
    constexpr uint32_t rpc_version = 2;
    constexpr uint32_t callback_program = 0x4000'0000;
    // The rest is zeros: procedure 0, with AUTH_NONE.
    std::array<std::byte, 40> call{};
    xdr::Encoder encoder(call);
    encoder(own_callback_xid, 0U, rpc_version, callback_program, 1U);
    send_callback(call);
}

} // namespace nfsrdma::relay
