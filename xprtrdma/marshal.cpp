// Registers a call's chunks and builds its Send.
#include "xprtrdma/endpoint.hpp"

namespace nfsrdma::rdma {
namespace {

using trace::Event;

template <Event event, class... Position>
void fill_chunk(Chunk& chunk, const KeyList& keys, trace::Tracer& tracer, const trace::Origin& origin,
                Position... position) {
    for (const Key& key : keys) {
        chunk.add(key.segment);
        tracer.emit<event>(origin, position..., key.segment.length, key.segment.offset, key.segment.handle,
                           &key == &keys.back());
    }
}

} // namespace

Result<io::Payload> Endpoint::stage_outgoing(Request& request) {
    rpc::Call& call = *request.call;
    const size_t size = request.plan.outgoing.buffer_size;
    if (size == 0) return call.shape.payload;
    TRY_ASSIGN(request.outgoing_buffer, environment_.buffers.acquire(size));
    const io::Slice staged = request.outgoing_buffer.first(size);
    copy_payload(call, call.shape.payload.size(), [&] {
        if (request.plan.call_form == CallForm::position_zero) {
            xdr::Encoder encoder(staged.bytes());
            call.encode(encoder);
        } else {
            call.shape.payload.copy_to(staged.bytes());
        }
    });
    return io::Payload(staged);
}

Result<void> Endpoint::map_chunks(Request& request) {
    const rpc::Call& call = *request.call;
    const Plan& plan = request.plan;
    for (const size_t pieces : {plan.outgoing.excess_pieces, plan.incoming.excess_pieces}) {
        if (pieces > 0) tracer_.emit<Event::xprtrdma_frwr_sgerr>(call.origin, pieces, limits_.max_segments);
    }
    io::Payload source;
    if (plan.call_form != CallForm::inline_message) {
        TRY_ASSIGN(source, stage_outgoing(request));
    }
    io::Payload sink = plan.reply_form != ReplyForm::inline_message ? call.sink : io::Payload();
    if (plan.incoming.buffer_size > 0) {
        TRY_ASSIGN(request.incoming_buffer, environment_.buffers.acquire(plan.incoming.buffer_size));
        sink = request.incoming_buffer.first(plan.incoming.buffer_size);
    }
    if (request.is_registering) {
        request.keys_awaited =
            keys_.start_map(source, Access::remote_read, request.outgoing_keys, request.index);
        request.keys_awaited +=
            keys_.start_map(sink, Access::remote_write, request.incoming_keys, request.index);
        return {};
    }
    if (!source.empty()) TRY(keys_.map(source, Access::remote_read, request.outgoing_keys, call.origin));
    return keys_.map(sink, Access::remote_write, request.incoming_keys, call.origin);
}

// Data chunks have the data's exact length (RFC 8166, 3.4.5.2 and 3.4.6.2), but for PlanLimits::pads_sinks.
void Endpoint::describe_chunks(Request& request, Header& header) {
    const rpc::Call& call = *request.call;
    if (request.plan.call_form == CallForm::read_chunk)
        header.read_position = static_cast<uint32_t>(call.shape.payload_position);
    fill_chunk<Event::xprtrdma_chunk_read>(header.read, request.outgoing_keys, tracer_, call.origin,
                                           header.read_position);
    if (request.plan.reply_form == ReplyForm::write_chunk) {
        fill_chunk<Event::xprtrdma_chunk_write>(header.write, request.incoming_keys, tracer_, call.origin);
    } else {
        fill_chunk<Event::xprtrdma_chunk_reply>(header.reply, request.incoming_keys, tracer_, call.origin);
    }
}

// An inline payload is copied, so a Send never names the caller's memory.
void Endpoint::send(Request& request) {
    const rpc::Call& call = *request.call;
    const Plan& plan = request.plan;
    Header header;
    header.xid = call.xid();
    header.credits = static_cast<uint32_t>(settings_.credits);
    header.type = plan.call_form == CallForm::position_zero ? MessageType::nomsg : MessageType::msg;
    describe_chunks(request, header);
    if (!header.read.empty()) counters_.read_chunks.add();
    if (!header.write.empty()) counters_.write_chunks.add();
    if (!header.reply.empty()) counters_.reply_chunks.add();
    if (header.read.empty()) counters_.copied_bytes.add(call.shape.payload.size());

    xdr::Encoder encoder(request.buffer, plan.call_form == CallForm::read_chunk ? xdr::Placing::omitted
                                                                                : xdr::Placing::in_stream);
    header.encode(encoder);
    if (header.type == MessageType::msg) call.encode(encoder);
    assert(encoder.size() <= limits_.send_threshold);
    tracer_.emit<Event::xprtrdma_marshal>(call.origin, plan.header_size(), call.shape.size,
                                          call.shape.payload.size(), plan.call_form, plan.reply_form);

    if (provider_.capabilities().fast_registration) {
        request.for_each_key([this](Key& key) { send_queue_.add_registration(key); });
    }
    const bool signaled = send_queue_.add_send(request.buffer.first(encoder.size()));
    request.send_sequence = send_queue_.last_added();
    tracer_.emit<Event::xprtrdma_post_send>(call.origin, request.index, encoder.size(), signaled);
}

} // namespace nfsrdma::rdma
