#include "rpc/call.hpp"

#include "rpc/xdr/bound.hpp"

namespace nfsrdma::rpc {

void Call::encode(xdr::Encoder& encoder) const {
    encoder(xid(), Direction::call, rpc_version, procedure.program, procedure.version, procedure.number);
    encoder.raw(caller.credential->encoded());
    encoder(IgnoredAuth{});
    encode_arguments(encoder);
}

Call::Shape Call::measure() const {
    xdr::Encoder encoder({}, xdr::Placing::omitted);
    encode(encoder);
    return {encoder.size(), encoder.payload(), encoder.payload_position()};
}

Result<void> Call::decode(xdr::Decoder& decoder) try {
    const auto header = decoder.read<ReplyHeader>();
    decoder.require(header.xid == xid());
    if (decoder.ok()) {
        TRY(header.outcome(procedure));
        decode_results(decoder);
    }
    if (decoder.ok() || decoder.payload_location()) return {};
    return Error(Layer::rpc, EIO, "the server's reply to " + std::string(procedure.name) + " is malformed");
} catch (const std::bad_alloc&) {
    return Error(Layer::system, ENOMEM);
}

void Call::take_place_of(const Call& call) {
    path = call.path;
    origin = call.origin;
    shape = call.shape;
    stopwatch = call.stopwatch;
    sent = call.sent;
    transport_mark = call.transport_mark;
}

size_t Call::max_reply() const {
    return xdr::Bound::of<ReplyHeader>() + max_results();
}

} // namespace nfsrdma::rpc
