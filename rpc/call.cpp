#include "rpc/call.hpp"

#include "rpc/xdr/bound.hpp"

namespace nfsrdma::rpc {

void Call::encode(xdr::Encoder& encoder) const {
    const size_t start = encoder.size();
    encoder(xid(), Direction::call, rpc_version, procedure.program, procedure.version, procedure.number);
    if (seal) return seal->encode(encoder, start, *this);
    encoder.raw(user->encoded());
    encoder(IgnoredAuth{});
    encode_arguments(encoder);
}

Call::Shape Call::measure() const {
    xdr::Encoder encoder({}, xdr::Placing::omitted);
    encode(encoder);
    return {encoder.size(), encoder.payload(), encoder.payload_position(),
            is_covered() ? shape.has_data : !encoder.payload().empty()};
}

Result<void> Call::decode(xdr::Decoder& decoder) try {
    if (seal) return decode_sealed(decoder);
    const auto header = decoder.read<ReplyHeader>();
    decoder.require(header.xid == xid());
    if (decoder.ok()) {
        TRY(header.outcome(procedure));
        decode_results(decoder);
    }
    return check_decoded(decoder);
} catch (const std::bad_alloc&) {
    return Error(Layer::system, ENOMEM);
}

// A denial has no verifier, since it may be for want of a key (RFC 2203, section 5.3.3.3).
Result<void> Call::decode_sealed(xdr::Decoder& decoder) {
    const auto forged = [this] {
        return Error(
            Layer::rpc, EBADMSG,
            "a reply to " + std::string(procedure.name) + " failed Kerberos's check of its integrity");
    };
    xdr::Decoder again(decoder.rest());
    const auto header = decoder.read<ReplyHeader>();
    if (!decoder.ok() || header.xid != xid()) return forged();
    if (header.denied) return header.outcome(procedure);
    again.read<std::array<uint32_t, 4>>(); // as far as the verifier's flavour
    if (!seal->verify(header.accepted.verifier.flavor, again.opaque(Credential::max_body))) return forged();
    TRY(header.outcome(procedure));
    if (!is_covered()) {
        decode_results(decoder);
        return check_decoded(decoder);
    }
    if (decoder.is_locating()) return {};
    // The transport owns the message, and has no further use for it.
    const io::ConstBytes body = decoder.rest();
    const std::optional<io::ConstBytes> results =
        seal->open({const_cast<std::byte*>(body.data()), body.size()});
    if (!results) return forged();
    xdr::Decoder genuine(*results);
    decode_results(genuine);
    return check_decoded(genuine);
}

Result<void> Call::check_decoded(const xdr::Decoder& decoder) const {
    if (decoder.ok() || decoder.payload_location()) return {};
    return Error(Layer::rpc, EIO, "the server's reply to " + std::string(procedure.name) + " is malformed");
}

void Call::take_place_of(const Call& call) {
    path = call.path;
    origin = call.origin;
    shape = call.shape;
    stopwatch = call.stopwatch;
    sent = call.sent;
    transport_mark = call.transport_mark;
}

// Kerberos uses a tenth of the header's room for a verifier, and the rest holds what it adds to a body.
size_t Call::max_reply() const {
    return xdr::Bound::of<ReplyHeader>() + max_results() + (is_covered() ? xdr::padded(sink.size()) : 0);
}

} // namespace nfsrdma::rpc
