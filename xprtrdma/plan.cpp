#include "xprtrdma/plan.hpp"

#include "xprtrdma/header.hpp"

namespace nfsrdma::rdma {
namespace {

ChunkPlan plan_payload(const io::Payload& payload, const PlanLimits& limits) {
    if (payload.is_on_device()) return {.segments = 1};
    size_t pieces = 0;
    bool registered = true;
    bool is_own = true;
    payload.for_each([&](const io::Slice& slice) {
        ++pieces;
        registered = registered && slice.region != nullptr;
        is_own = is_own && registered && !slice.region->provenance().is_applications;
    });
    if (pieces > limits.max_segments)
        return {.segments = 1, .buffer_size = payload.size(), .excess_pieces = pieces};
    if ((!registered && payload.size() / pieces < limits.bounce_below) ||
        (!is_own && limits.copies_applications_memory))
        return {.segments = 1, .buffer_size = payload.size()};
    return {.segments = pieces};
}

void plan_reply(Plan& plan, size_t max_reply, const io::Payload& sink, const PlanLimits& limits) {
    const size_t whole = max_reply + xdr::padded(sink.size());
    if (Header::size_with(0, 0, 0) + whole <= limits.receive_threshold && !sink.is_on_device()) return;
    if (!sink.empty()) {
        plan.reply_form = ReplyForm::write_chunk;
        plan.incoming = plan_payload(sink, limits);
        if (limits.pads_sinks && sink.size() % xdr::unit != 0 && !sink.is_on_device())
            plan.incoming = {.segments = 1, .buffer_size = xdr::padded(sink.size())};
        if (Header::size_with(0, plan.incoming.segments, 0) + max_reply <= limits.receive_threshold) return;
    }
    plan.reply_form = ReplyForm::reply_chunk;
    plan.incoming = {.segments = 1, .buffer_size = whole};
}

void plan_call(Plan& plan, const rpc::Call::Shape& call, const PlanLimits& limits) {
    const size_t whole = call.size + xdr::padded(call.payload.size());
    if (plan.header_size() + whole <= limits.send_threshold && !call.payload.is_on_device()) return;
    if (!call.payload.empty()) {
        plan.call_form = CallForm::read_chunk;
        plan.outgoing = plan_payload(call.payload, limits);
        if (plan.header_size() + call.size <= limits.send_threshold) return;
    }
    plan.call_form = CallForm::position_zero;
    plan.outgoing = {.segments = 1, .buffer_size = whole};
}

} // namespace

size_t Plan::header_size() const {
    return Header::size_with(outgoing.segments, reply_form == ReplyForm::write_chunk ? incoming.segments : 0,
                             reply_form == ReplyForm::reply_chunk ? incoming.segments : 0);
}

Plan plan_chunks(const rpc::Call::Shape& call, size_t max_reply, const io::Payload& sink,
                 const PlanLimits& limits) {
    Plan plan;
    plan_reply(plan, max_reply, sink, limits);
    plan_call(plan, call, limits);
    return plan;
}

} // namespace nfsrdma::rdma
