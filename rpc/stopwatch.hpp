// Splits a call's time into what it was spent on, while the rpc_time event is on.
#pragma once

#include "trace/tracer.hpp"

namespace nfsrdma::rpc {

// In the order of the event's fields. `client` is the wait for the client's own loop. A probe has no room for
// a tenth field, so `ticket` has an event of its own.
enum class Phase : uint8_t {
    slots,
    connection,
    credits,
    buffers,
    keys,
    registration,
    wire,
    copying,
    client,
    ticket
};

class Stopwatch {
public:
    // If it runs already, this only enters the phase.
    void start(trace::Tracer& tracer, Phase phase) {
        if (tracer_ == nullptr && tracer.enabled(trace::Event::rpc_time)) {
            tracer_ = &tracer;
            spent_ = {};
            since_ = tracer.now();
        }
        enter(phase);
    }

    void enter(Phase phase) {
        if (tracer_ == nullptr) return;
        const uint64_t now = tracer_->now();
        spent_.at(static_cast<size_t>(std::exchange(phase_, phase))) += now - std::exchange(since_, now);
    }

    void report(const trace::Origin& origin) {
        if (tracer_ == nullptr) return;
        enter(Phase::client);
        const auto [slots, connection, credits, buffers, keys, registration, wire, copying, client, ticket] =
            spent_;
        if (ticket > 0) tracer_->emit<trace::Event::rpc_ticket>(origin, ticket);
        tracer_->emit<trace::Event::rpc_time>(origin, slots, connection, credits, buffers, keys, registration,
                                              wire, copying, client);
        tracer_ = nullptr;
    }

private:
    trace::Tracer* tracer_ = nullptr;
    Phase phase_ = Phase::client;
    uint64_t since_ = 0;
    std::array<uint64_t, static_cast<size_t>(Phase::ticket) + 1> spent_{};
};

} // namespace nfsrdma::rpc
