// MPA, DDP and RDMAP. The input is a stride, then all that a server sends on a connection.
#pragma once

#include "rpc/xdr/encoder.hpp"
#include "tests/fuzz/loopback.hpp"
#include "xprtrdma/iwarp/mpa.hpp"
#include "xprtrdma/iwarp/queue_pair.hpp"

namespace nfsrdma::fuzz::iwarp {

using namespace rdma::iwarp;

// The client's memory is a row of blocks, and the server has no business in the even ones.
inline constexpr size_t block = 256;
enum Block : uint8_t {
    readable = 1,
    writable = 3,
    unregistered = 5,
    first_receive = 7,
    second_receive = 9,
    blocks = 11
};

struct Effects {
    Blob memory;
    Blob sent;
    std::vector<std::pair<uint32_t, std::optional<uint32_t>>> receives;
    std::string failure;
    bool operator==(const Effects&) const = default;
};

inline io::Bytes block_of(Blob& memory, size_t number) {
    return io::Bytes(memory).subspan(number * block, block);
}

// Each key's STag becomes its block's number. The table keeps them sorted, so their order must stay.
inline void make_keys(QueuePair& queues, Blob& memory) {
    std::array<SoftKey*, 3> keys{};
    for (SoftKey*& key : keys) {
        key = &static_cast<SoftKey&>(queues.stags().create());
        queues.stags().map(*key, block_of(memory, 0));
    }
    std::ranges::sort(keys, {}, [](const SoftKey* key) { return key->segment.handle; });
    for (const Block number : {readable, writable, unregistered}) {
        SoftKey& key = *keys.at(number / 2);
        key.segment.handle = number;
        key.memory = block_of(memory, number);
        key.access = number == readable ? rdma::Access::remote_read : rdma::Access::remote_write;
        key.valid = number != unregistered;
    }
}

inline void check_sent(Bytes sent) {
    for (Input frames(sent); !frames.empty();) {
        const auto header = FrameHeader::parse(frames.take(FrameHeader::tagged_size));
        require(header && header->opcode == Opcode::read_response,
                "the client sent something but a Read Response");
        const Bytes payload = frames.take(header->payload_size);
        require(std::ranges::count(payload, std::byte{readable}) == std::ssize(payload),
                "the server read memory without the right");
        require(frames.take(header->trailer_size()).size() == header->trailer_size(),
                "a frame was cut short");
    }
}

inline Effects effects_of(Bytes frames, bool crc, size_t stride) {
    Effects effects{Blob(blocks * block)};
    for (size_t number = 0; number < blocks; ++number)
        std::ranges::fill(block_of(effects.memory, number), static_cast<std::byte>(number));
    QueuePair queues(loopback().stream, {4, 2});
    queues.start(crc);
    make_keys(queues, effects.memory);
    const std::array<rdma::ReceiveRequest, 2> receives{
        {{0, block_of(effects.memory, first_receive)}, {1, block_of(effects.memory, second_receive)}}};
    require(queues.post(receives).has_value(), "the Receives were refused");

    const Result<void> received = loopback().feed(frames, stride, [&queues] { return queues.receive(); });
    if (received) require(queues.transmit().has_value(), "the Read Responses could not be sent");
    if (!received) effects.failure = received.error().message();
    // A Terminate that reports a bad CRC, in the RFC's form or in siw's, is damage and nobody's fault.
    const bool is_damage = effects.failure.find("(control bytes 20 02") != std::string::npos ||
                           effects.failure.find("(control bytes 02 02") != std::string::npos;
    require(received || received.error().code() == (is_damage ? EBADMSG : EPROTO),
            "a bad frame was given the wrong error: ", effects.failure);
    effects.sent = loopback().collect();
    check_sent(effects.sent);

    std::array<rdma::Completion, 8> completions;
    for (const rdma::Completion& each : std::span(completions).first(queues.poll(completions))) {
        require(each.id == effects.receives.size() && each.length <= block, "a Receive completed wrongly");
        require(!each.invalidated || queues.stags().find(*each.invalidated) == nullptr,
                "an invalidated key is still valid");
        effects.receives.emplace_back(each.length, each.invalidated);
    }
    for (size_t number = 0; number < blocks; ++number) {
        require(
            number == writable || number == first_receive || number == second_receive ||
                std::ranges::count(block_of(effects.memory, number), static_cast<std::byte>(number)) == block,
            "the server wrote memory without the right");
    }
    return effects;
}

inline bool run(Bytes bytes) {
    Input input(bytes);
    const size_t stride = stride_from(input.byte(), bytes.size());
    const Bytes start = input.take(MpaReply::fixed_size);
    if (start.size() < MpaReply::fixed_size) return false;
    const Result<size_t> size = MpaReply::size_from(start);
    if (!size) return false;
    Blob opening(start.begin(), start.end());
    add(opening, input.take(*size - start.size()));
    if (opening.size() < *size) return false;
    const Result<MpaReply> reply = MpaReply::parse(opening);
    if (!reply) return false;
    require(reply->private_data.data() + reply->private_data.size() == opening.data() + opening.size(),
            "the private data is not the end of the MPA reply");

    const Bytes frames = input.rest();
    const Effects whole = effects_of(frames, reply->crc, SIZE_MAX);
    require(effects_of(frames, reply->crc, stride) == whole, "it matters where TCP splits the frames");
    return whole.failure.empty() && !whole.receives.empty();
}

inline std::vector<Blob> seeds() {
    std::vector<Blob> made;
    for (const bool crc : {false, true}) {
        const auto frame = [crc](const FrameHeader& header, const Blob& payload) {
            queue_frame(loopback().stream, header, payload, Ownership::copied, crc);
        };
        frame({.opcode = Opcode::write, .tagged = true, .stag = writable, .offset = 200}, Blob(55));
        frame({.opcode = Opcode::write, .tagged = true, .stag = rdma::empty_write_handle}, {});
        frame({.opcode = Opcode::read_request, .queue = Queue::read_request, .sequence = 1},
              xdr::to_bytes(7U, uint64_t{0}, 250U, uint32_t{readable}, uint64_t{6}));
        frame({.last = false, .sequence = 1}, Blob(9));
        frame({.offset = 9, .sequence = 1}, Blob(2));
        frame({.opcode = Opcode::send_invalidate, .stag = writable, .sequence = 2}, Blob(28));
        require(loopback().stream.send().value(), "cannot send the seed's frames");

        Blob& seed = made.emplace_back(bytes_of({6}));
        add(seed, view_of("MPA ID Rep Frame"));
        add(seed, bytes_of({crc ? 0x50U : 0x10U, 2, 0, 12, 0, 0, 0, 16, 0xf6, 0xab, 0x0e, 0x18, 1, 0, 3, 3}));
        add(seed, loopback().collect());
    }
    return made;
}

} // namespace nfsrdma::fuzz::iwarp
