// On a device without windows, each key takes two system calls that wait for its firmware. Another thread
// makes those, and the loop serves other calls meanwhile.
#include "xprtrdma/endpoint.hpp"

namespace nfsrdma::rdma {
namespace {

// A call whose keys failed there is mapped on the loop, which knows what to do about each cause.
constexpr uint64_t must_map_at_once = UINT64_MAX;

} // namespace

bool Endpoint::should_register_aside(const rpc::Call& call, const Plan& plan) const {
    return registers_aside_ && plan.keys() > 0 && call.transport_mark != must_map_at_once;
}

void Endpoint::await_registration(Request& request) {
    request.has_failed_key = false;
    ++requests_registering_;
    registering_.push_back(*request.call);
}

// The server never hears of its keys. The caller may free its memory next, so none is registered after this.
void Endpoint::leave_registration(rpc::Call& call) {
    const std::span<Request> requests = messages_.requests();
    if (call.transport_mark >= requests.size() || requests[call.transport_mark].call != &call) return;
    tracer_.emit<trace::Event::xprtrdma_op_free>(call.origin, call.transport_mark, 0);
    requests[call.transport_mark].call = nullptr;
    requests[call.transport_mark].for_each_key([&](Key& key) { provider_.stop_map(key); });
}

void Endpoint::start_deregistration(Request& request) {
    request.keys_awaited = request.plan.keys();
    request.for_each_key([&](Key& key) {
        key.request = request.index;
        provider_.start_unmap(key);
    });
}

Result<bool> Endpoint::poll_keys() {
    bool has_found = false;
    while (const std::optional<KeyOutcome> outcome = provider_.poll_keys()) {
        has_found = true;
        Request& request = messages_.requests()[outcome->key->request];
        request.has_failed_key = request.has_failed_key || !outcome->succeeded;
        if (--request.keys_awaited > 0) continue;
        if (request.is_registering) {
            registered_.push_back(request);
        } else {
            TRY(complete(request));
        }
    }
    return has_found;
}

// The server may have lowered its grant since the call was admitted (invariant 1).
Result<void> Endpoint::launch_registered() {
    while (!registered_.empty() && unanswered_.size() < granted_) {
        Request& request = io::take_front(registered_);
        rpc::Call* call = request.call;
        const bool is_ready = call != nullptr && !request.has_failed_key;
        if (!is_ready) {
            TRY(keys_.discard(request.outgoing_keys));
            TRY(keys_.discard(request.incoming_keys));
        }
        request.is_registering = false;
        --requests_registering_;
        if (call != nullptr) call->dequeue();
        if (is_ready) {
            request.for_each_key([&](const Key& key) { keys_.announce(key, call->origin); });
            launch(request);
            continue;
        }
        send_queue_.unreserve(slots_for(request.plan));
        release(request);
        if (call == nullptr) continue;
        call->transport_mark = must_map_at_once;
        waiting_.push_front(*call);
    }
    return {};
}

} // namespace nfsrdma::rdma
