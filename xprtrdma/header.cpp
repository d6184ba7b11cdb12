#include "xprtrdma/header.hpp"

namespace nfsrdma::rdma {
namespace {

void encode_counted(xdr::Encoder& encoder, const Chunk& chunk) {
    encoder(true, static_cast<uint32_t>(chunk.segments().size()));
    for (const Segment& segment : chunk.segments()) encoder(segment);
}

void decode_counted(xdr::Decoder& decoder, Chunk& chunk) {
    const auto count = decoder.read<uint32_t>();
    decoder.require(count <= max_segments);
    for (uint32_t i = 0; i < count && decoder.ok(); ++i) chunk.add(decoder.read<Segment>());
}

} // namespace

Error violation(const std::string& what) {
    return {Layer::transport, EPROTO, "the server broke the RDMA protocol: " + what};
}

void Header::encode(xdr::Encoder& encoder) const {
    encoder(xid, version, credits, type);
    if (type == MessageType::error) {
        encoder(error);
        encoder.when(error == ErrorCode::vers, lowest_version, highest_version);
        return;
    }
    for (const Segment& segment : read.segments()) encoder(true, read_position, segment);
    encoder(false);
    if (!write.empty()) encode_counted(encoder, write);
    encoder(false);
    reply.empty() ? encoder(false) : encode_counted(encoder, reply);
}

Result<void> Header::decode(xdr::Decoder& decoder) {
    decoder(xid, version, credits, type);
    if (type == MessageType::error) {
        decoder(error);
        decoder.when(error == ErrorCode::vers, lowest_version, highest_version);
        if (!decoder.ok()) return violation("a truncated RDMA_ERROR");
        if (error != ErrorCode::vers && error != ErrorCode::chunk) return violation("an unknown RDMA_ERROR");
        return {};
    }
    if (version != protocol_version) return violation("a header of version " + std::to_string(version));
    if (type != MessageType::msg && type != MessageType::nomsg) return violation("an unknown message type");

    while (decoder.read<bool>()) {
        const auto position = decoder.read<uint32_t>();
        if (read.full() || (!read.empty() && position != read_position))
            return violation("an overlong Read list");
        read_position = position;
        read.add(decoder.read<Segment>());
    }
    if (decoder.read<bool>()) {
        decode_counted(decoder, write);
        if (decoder.read<bool>()) return violation("more than one Write chunk");
    }
    if (decoder.read<bool>()) decode_counted(decoder, reply);
    if (!decoder.ok()) return violation("malformed chunk lists");
    return {};
}

} // namespace nfsrdma::rdma
