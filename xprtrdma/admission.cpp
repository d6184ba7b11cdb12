// Lets waiting calls go, in order, as credits, buffers and keys allow.
#include "xprtrdma/endpoint.hpp"

namespace nfsrdma::rdma {
namespace {

using namespace std::chrono_literals;
using rpc::Phase;
using trace::Event;

constexpr io::Duration first_nudge = 10ms;
constexpr io::Duration starvation_poll = 2ms;
// Longer than another client in the process takes to give back buffers that it has left idle.
constexpr io::Duration starvation_patience = 15s;

} // namespace

void Endpoint::submit(rpc::Call& call) {
    call.is_probe ? waiting_.push_front(call) : waiting_.push_back(call);
    call.stopwatch.enter(waiting_for_);
    environment_.loop.post_flush(flush_);
}

// The calls behind it may not need what it was waiting for.
void Endpoint::withdraw(rpc::Call& call) {
    call.dequeue();
    leave_registration(call);
    environment_.loop.post_flush(flush_);
}

// The request keeps its credit, buffers and keys until the reply.
bool Endpoint::replace(rpc::Call& call, rpc::Call& stand_in) {
    Request& request = messages_.requests()[call.transport_mark];
    if (!request.incoming_keys.empty() && !request.incoming_buffer) return false;
    if (rpc::CallsByXid::holds(call)) unanswered_.replace(call, stand_in);
    request.call = &stand_in;
    return true;
}

// A call that lacks something holds up those behind it, so none can starve.
void Endpoint::admit_waiting() {
    while (!waiting_.empty()) {
        rpc::Call& call = waiting_.front();
        const Result<Phase> phase = admit(call);
        if (!is_linked()) return;
        if (!phase) {
            tracer_.emit<Event::xprtrdma_marshal_failed>(call.origin, phase.error().code());
            call.dequeue();
            observer_.on_finished(call, phase.error());
        } else if (*phase != Phase::wire) {
            call.stopwatch.enter(*phase);
            note_waiting_for(*phase);
            return;
        }
    }
    waiting_for_ = Phase::client;
    starved_since_.reset();
}

void Endpoint::note_waiting_for(Phase phase) {
    if (std::exchange(waiting_for_, phase) == phase) return;
    (phase == Phase::credits ? counters_.credit_waits
     : phase == Phase::keys  ? counters_.key_waits
                             : counters_.buffer_waits)
        .add();
    if (!tracer_.enabled(Event::rpc_time)) return;
    for (rpc::Call& call : waiting_) call.stopwatch.enter(phase);
}

Result<Phase> Endpoint::admit(rpc::Call& call) {
    if (credits_taken() + (has_probe_credit() && !call.is_probe ? 1 : 0) >= granted_) return Phase::credits;
    if (call.has_device_memory()) TRY(check_dma_bufs(provider_.capabilities()));
    Result<Phase> phase = try_admit(call, limits_);
    if (!phase && is_linked()) {
        // Read-only memory, or a mapping of a file, cannot always be pinned, but it can be copied.
        PlanLimits copying = limits_;
        copying.copies_applications_memory = true;
        phase = try_admit(call, copying);
    }
    if (!phase && phase.error().code() == ENOMEM && may_wait_for_locked_memory()) return Phase::buffers;
    if (phase == Phase::wire) starved_since_.reset();
    return phase;
}

// Calls on other connections may hold it, and nothing tells this one when they end.
bool Endpoint::may_wait_for_locked_memory() {
    if (!is_linked() || provider_.capabilities().lockable_bytes == SIZE_MAX) return false;
    const io::TimePoint now = environment_.loop.now();
    if (!starved_since_) starved_since_ = now;
    const io::Duration waited = now - *starved_since_;
    if (waited >= starvation_patience) return false;
    starvation_timer_.start_after(starvation_poll + waited / 8);
    return true;
}

size_t Endpoint::slots_for(const Plan& plan) const {
    return 1 + (provider_.capabilities().fast_registration ? 2 * plan.keys() : 0);
}

Result<Phase> Endpoint::resources_for(const rpc::Call& call, const Plan& plan) {
    const auto first_wait = [&] {
        return std::exchange(last_reported_waiter_, call.origin.task) != call.origin.task;
    };
    if (!messages_.has_request()) {
        if (first_wait())
            tracer_.emit<Event::xprtrdma_op_allocate_failed>(call.origin, call.shape.size, call.max_reply());
        return Phase::buffers;
    }
    if (receives_posted_ + messages_.free_replies() <= receives_awaited()) {
        if (first_wait())
            tracer_.emit<Event::xprtrdma_noreps>(call.origin, receives_posted_, unanswered_.size());
        return Phase::buffers;
    }
    TRY_ASSIGN(const bool has_keys, keys_.ensure(plan.keys(), call.origin));
    if (!has_keys) {
        if (first_wait()) tracer_.emit<Event::xprtrdma_nomrs>(call.origin, plan.keys(), keys_.free_count());
        return Phase::keys;
    }
    return send_queue_.has_room(slots_for(plan)) ? Phase::wire : Phase::buffers;
}

Result<Phase> Endpoint::try_admit(rpc::Call& call, const PlanLimits& limits) {
    const Plan plan = plan_chunks(call.shape, call.max_reply(), call.direct_sink(), limits);
    if (call.has_device_memory() && !plan.is_direct())
        return Error(Layer::transport, EOPNOTSUPP, "the inline size is too small for a call on a dma-buf");
    TRY_ASSIGN(const Phase phase, resources_for(call, plan));
    if (phase != Phase::wire) return phase;

    Request& request = messages_.take_request();
    request.call = &call;
    request.plan = plan;
    request.is_registering = should_register_aside(call, plan);
    ++requests_held_;
    tracer_.emit<Event::xprtrdma_op_allocate>(call.origin, request.index, call.shape.size, call.max_reply());
    if (plan.keys() > 0) call.stopwatch.enter(Phase::registration);
    if (auto mapped = map_chunks(request); !mapped) {
        request.is_registering = false;
        if (auto undone = unmap(request); !undone) {
            on_failure_(undone.error());
            return Phase::connection;
        }
        release(request);
        // Calls in flight will give locked memory back.
        if (mapped.error().code() == ENOMEM && requests_held_ > 0) return Phase::buffers;
        return mapped.error();
    }

    send_queue_.reserve(slots_for(plan));
    call.dequeue();
    call.transport_mark = request.index;
    request.is_registering ? await_registration(request) : launch(request);
    return Phase::wire;
}

void Endpoint::launch(Request& request) {
    rpc::Call& call = *request.call;
    send(request);
    sending_.push_back(request);
    call.sent = true;
    call.stopwatch.enter(Phase::wire);
    unanswered_.insert(call);
    assert(unanswered_.size() <= granted_); // invariant 1
    if (!heard_from_server_ && provider_.capabilities().is_iwarp) nudge_timer_.start_after(first_nudge);
}

// siw can leave a connection's first frame unread until more bytes follow it, and with one credit
// none would. A zero-length RDMA Write needs no key and no credit.
void Endpoint::nudge() {
    constexpr unsigned max_nudges = 10;
    if (send_queue_.has_room(1)) {
        send_queue_.reserve(1);
        send_queue_.add_empty_write();
        environment_.loop.post_flush(flush_);
    }
    if (++nudges_ < max_nudges) nudge_timer_.start_after(first_nudge * (1U << nudges_));
}

} // namespace nfsrdma::rdma
