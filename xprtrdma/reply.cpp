// Checks a reply against its call, fences the call's memory, and only then decodes the results.
#include <fmt/core.h>

#include "xprtrdma/endpoint.hpp"

namespace nfsrdma::rdma {

using trace::Event;

// An error from here ends the connection. RFC 8166 would have a bad reply dropped, but its call
// would then wait for a whole timeout with its keys valid.
Result<void> Endpoint::on_receive(Reply& reply, const Completion& completion) {
    heard_from_server_ = true;
    nudge_timer_.stop();
    xdr::Decoder decoder(reply.buffer.first(completion.length));
    Header header;
    Result<void> sound = header.decode(decoder);
    if (sound && is_callback(header, decoder.rest()))
        return on_callback(reply, header, decoder.rest(), completion);

    // RDMA_DONE answers nothing, and is dropped (RFC 8166, section 4.6.2).
    const bool names_a_call = completion.length >= Header::fixed_size && header.type != MessageType::done;
    rpc::Call* found = names_a_call ? unanswered_.find(header.xid) : nullptr;
    if (found == nullptr) {
        tracer_.emit<Event::xprtrdma_reply_rqst_err>({.path = origin_.path, .xid = header.xid},
                                                     header.version, header.type);
        if (completion.invalidated) return violation("a key invalidated by a reply to no call");
        messages_.give_back(reply);
        return {};
    }
    rpc::Call& call = *found;
    Request& request = messages_.requests()[call.transport_mark];
    request.reply = &reply;
    if (sound) sound = read_reply(request, header, decoder.rest());
    if (!sound) {
        tracer_.emit<Event::xprtrdma_reply_hdr_err>(call.origin, sound.error().message());
        return sound;
    }

    unanswered_.erase(call);
    // A grant of zero would stall the connection for good.
    granted_ = std::clamp<size_t>(header.credits, 1, settings_.credits);
    tracer_.emit<Event::xprtrdma_reply>(call.origin, header.credits);
    return fence(request, completion.invalidated);
}

Result<void> Endpoint::read_reply(Request& request, const Header& header, io::ConstBytes inline_part) {
    const trace::Origin& origin = request.call->origin;
    request.placed = 0;
    if (!send_queue_.is_posted(request.send_sequence)) return violation("a reply to a call not yet sent");
    if (header.type == MessageType::error) {
        request.message = refusal(header, origin);
        return {};
    }
    if (!header.read.empty()) return violation("a Read list in a reply");

    const ReplyForm offered = request.plan.reply_form;
    if (!header.write.empty()) {
        if (offered != ReplyForm::write_chunk) return violation("a Write chunk that was not offered");
        // nfs-ganesha counts a pad that it never writes, and gets its size wrong.
        const size_t excess = limits_.pads_sinks ? xdr::unit - 1 : 0;
        TRY_ASSIGN(request.placed, returned_length(header.write, request.incoming_keys, excess, origin));
    }
    if (header.type == MessageType::msg) {
        request.message = inline_part;
        return {};
    }
    if (offered != ReplyForm::reply_chunk || header.reply.empty())
        return violation("RDMA_NOMSG without its Reply chunk");
    TRY_ASSIGN(const size_t length, returned_length(header.reply, request.incoming_keys, 0, origin));
    request.message = request.incoming_buffer.first(length).bytes();
    return {};
}

// Segments fill in order, so the data is contiguous only if none is used after a short one.
Result<size_t> Endpoint::returned_length(const Chunk& returned, const KeyList& offered, size_t excess_allowed,
                                         const trace::Origin& origin) {
    size_t total = 0;
    bool ended = false;
    auto key = offered.begin();
    for (const Segment& segment : returned.segments()) {
        tracer_.emit<Event::xprtrdma_decode_seg>(origin, segment.length, segment.offset, segment.handle);
        if (key == offered.end()) return violation("more segments than were offered");
        if (segment.length > key->segment.length + (&*key == &offered.back() ? excess_allowed : 0))
            return violation("a length beyond its segment");
        if (segment.length > 0 && segment.handle != key->segment.handle)
            return violation("a segment that was not offered");
        if (segment.length > 0 && ended) return violation("a gap between segments");
        ended = ended || segment.length < key->segment.length;
        total += std::min(segment.length, key->segment.length);
        ++key;
    }
    return total;
}

// RDMA_ERROR ends its call for good, but not the connection (RFC 8166, section 4.5).
Error Endpoint::refusal(const Header& header, const trace::Origin& origin) {
    const auto status = static_cast<uint32_t>(header.error);
    if (header.error == ErrorCode::vers) {
        tracer_.emit<Event::xprtrdma_err_vers>(origin, header.lowest_version, header.highest_version);
        return {Layer::transport, EPROTONOSUPPORT,
                fmt::format("the server speaks RPC-over-RDMA versions {} to {}, not 1; use proto=tcp",
                            header.lowest_version, header.highest_version),
                status};
    }
    tracer_.emit<Event::xprtrdma_err_chunk>(origin);
    return {Layer::transport, EIO,
            "the server refused the call's chunks (ERR_CHUNK); try a smaller rsize and wsize", status};
}

Result<void> Endpoint::fence(Request& request, std::optional<uint32_t> invalidated) {
    rpc::Call& call = *request.call;
    const Key* already_invalid = nullptr;
    request.for_each_key([&](const Key& key) {
        if (key.segment.handle == invalidated) already_invalid = &key;
    });
    if (invalidated && already_invalid == nullptr)
        return violation("another call's key invalidated"); // invariant 4

    size_t to_invalidate = request.plan.keys() - (invalidated ? 1 : 0);
    call.invalidated_by =
        static_cast<rpc::InvalidatedBy>((invalidated ? 1 : 0) | (to_invalidate > 0 ? 2 : 0));
    counters_.keys_invalidated_by_server.add(invalidated ? 1 : 0);
    counters_.keys_invalidated_by_client.add(to_invalidate);
    call.stopwatch.enter(to_invalidate > 0 ? rpc::Phase::registration : rpc::Phase::client);
    const bool by_work_request = provider_.capabilities().fast_registration;
    const bool must_wait = by_work_request && to_invalidate > 0;
    request.for_each_key([&](Key& key) {
        if (&key == already_invalid) {
            keys_.emit<Event::xprtrdma_mr_remoteinv>(key, call.origin);
            if (by_work_request) send_queue_.unreserve(1);
        } else {
            keys_.emit<Event::xprtrdma_mr_localinv>(key, call.origin);
            if (by_work_request) send_queue_.add_invalidation(key, --to_invalidate == 0);
        }
    });
    if (registers_aside_ && request.plan.keys() > 0) {
        start_deregistration(request);
        return {};
    }
    if (!must_wait) return complete(request);
    request.fence_sequence = send_queue_.last_added();
    fencing_.push_back(request);
    return {};
}

Result<void> Endpoint::unmap(Request& request) {
    TRY(keys_.unmap(request.outgoing_keys, request.call->origin));
    return keys_.unmap(request.incoming_keys, request.call->origin);
}

// Decoding waits until here because, before the fence, the server could still change a Reply chunk.
Result<void> Endpoint::complete(Request& request) {
    TRY(unmap(request));
    rpc::Call& call = *request.call;
    Result<void> outcome;
    if (request.message) {
        if (request.placed > 0 && request.incoming_buffer) {
            copy_payload(call, request.placed,
                         [&] { call.sink.copy_from(request.incoming_buffer.first(request.placed).bytes()); });
        }
        call.stopwatch.enter(rpc::Phase::client);
        call.bytes_received = request.message->size() + request.placed;
        xdr::Decoder decoder(*request.message, request.placed);
        if (limits_.pads_sinks) decoder.allow_end_in_pad();
        outcome = call.decode(decoder);
        counters_.copied_bytes.add(decoder.payload_bytes_copied());
    } else {
        outcome = request.message.error();
    }
    release(request);
    observer_.on_finished(call, std::move(outcome));
    return {};
}

} // namespace nfsrdma::rdma
