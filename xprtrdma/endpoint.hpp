// RPC-over-RDMA on one connection. Its source files follow a call's steps: admission.cpp finds what it
// needs, marshal.cpp builds chunks and the Send, endpoint.cpp posts and polls, and reply.cpp checks,
// fences and completes. registration.cpp holds a call while another thread works on its keys, and
// backchannel.cpp serves calls in the other direction.
//
// Invariants:
//  1. Unanswered calls never outnumber the credits granted.
//  2. A Receive is posted for every unanswered call before its Send is, and for every callback credit.
//  3. A call finishes, or is reported lost, only after each of its keys is invalid.
//  4. No key is invalidated twice, which can crash rxe. In doubt, the connection is closed.
//  5. A request buffer is reused only after its Send has completed.
#pragma once

#include "rpc/environment.hpp"
#include "rpc/transport.hpp"
#include "xprtrdma/message_pool.hpp"
#include "xprtrdma/private_data.hpp"
#include "xprtrdma/send_queue.hpp"
#include "xprtrdma/settings.hpp"

namespace nfsrdma::rdma {

class Endpoint final : io::Poller {
public:
    using Failure = std::function<void(const Error&)>;

    static QueueDepths depths_for(const Settings& settings);

    // The provider must have been opened. `on_failure` must close the endpoint, and must not destroy it.
    static Result<std::unique_ptr<Endpoint>> create(rpc::Environment& environment, Provider& provider,
                                                    rpc::Transport::Observer& observer, uint16_t path,
                                                    Settings settings, Failure on_failure);

    PrivateData offer() const;
    void establish(const PrivateData& peer);
    const PlanLimits& limits() const { return limits_; }

    void submit(rpc::Call& call);
    void withdraw(rpc::Call& call);
    bool replace(rpc::Call& call, rpc::Call& stand_in);
    bool can_probe() const { return has_probe_credit() || (credits_taken() == 0 && waiting_.empty()); }
    // Closes the provider, and then reports every call as lost.
    void close();

private:
    Endpoint(rpc::Environment& environment, Provider& provider, rpc::Transport::Observer& observer,
             uint16_t path, const Settings& settings, Failure on_failure, std::unique_ptr<io::Pages> pages,
             const MessagePool::Sizes& sizes);

    // endpoint.cpp
    bool poll() override;
    void arm() override { provider_.arm(); }
    bool is_expecting() const override {
        return requests_held_ > 0 && provider_.capabilities().completes_by_itself;
    }
    void flush();
    Result<void> post_receives();
    Result<void> on_completion(const Completion& completion);
    Result<void> retire_through(uint64_t sequence);
    void release(Request& request);
    size_t credits_taken() const { return unanswered_.size() + requests_registering_; }
    size_t receives_awaited() const { return credits_taken() + settings_.callback_credits; }
    bool has_probe_credit() const { return settings_.reserves_probe_credit && granted_ > 1; }
    void publish_levels();

    // admission.cpp. A Phase says what a call must wait for, and `wire` that it has been sent.
    void admit_waiting();
    Result<rpc::Phase> admit(rpc::Call& call);
    Result<rpc::Phase> try_admit(rpc::Call& call, const PlanLimits& limits);
    Result<rpc::Phase> resources_for(const rpc::Call& call, const Plan& plan);
    bool may_wait_for_locked_memory();
    void note_waiting_for(rpc::Phase phase);
    size_t slots_for(const Plan& plan) const;
    void launch(Request& request);
    void nudge();

    // registration.cpp
    bool should_register_aside(const rpc::Call& call, const Plan& plan) const;
    void await_registration(Request& request);
    void leave_registration(rpc::Call& call);
    void start_deregistration(Request& request);
    Result<bool> poll_keys();
    Result<void> launch_registered();

    // marshal.cpp
    Result<void> map_chunks(Request& request);
    Result<io::Payload> stage_outgoing(Request& request);
    void describe_chunks(Request& request, Header& header);
    void send(Request& request);
    template <class Copy>
    void copy_payload(rpc::Call& call, size_t size, Copy&& copy);

    // reply.cpp
    Result<void> on_receive(Reply& reply, const Completion& completion);
    Result<void> read_reply(Request& request, const Header& header, io::ConstBytes inline_part);
    Result<size_t> returned_length(const Chunk& returned, const KeyList& offered, size_t excess_allowed,
                                   const trace::Origin& origin);
    Error refusal(const Header& header, const trace::Origin& origin);
    Result<void> fence(Request& request, std::optional<uint32_t> invalidated);
    Result<void> complete(Request& request);
    Result<void> unmap(Request& request);

    // backchannel.cpp
    struct CallbackReply {
        uint32_t xid;
        std::vector<std::byte> message; // empty for ERR_CHUNK
    };
    bool is_callback(const Header& header, io::ConstBytes message) const;
    Result<void> on_callback(Reply& received, const Header& header, io::ConstBytes message,
                             const Completion& completion);
    void send_callback_replies();

    rpc::Environment& environment_;
    trace::Tracer& tracer_;
    Provider& provider_;
    rpc::Transport::Observer& observer_;
    const trace::Origin origin_; // for what concerns no call
    trace::PathCounters& counters_;
    Settings settings_;
    Failure on_failure_;
    const bool registers_aside_;
    PlanLimits limits_;

    MessagePool messages_;
    KeyPool keys_;
    SendQueue send_queue_;
    std::vector<ReceiveRequest> receive_batch_;
    std::array<Completion, 32> completions_;

    rpc::CallQueue waiting_;
    rpc::CallsByXid unanswered_;
    io::List<Request, SendOrder> sending_;
    io::List<Request> fencing_;
    rpc::CallQueue registering_;
    io::List<Request> registered_;
    size_t requests_registering_ = 0; // in either of the two
    std::vector<CallbackReply> callback_replies_;

    size_t granted_ = 1;       // until the first reply (RFC 8166, section 3.3.3)
    size_t requests_held_ = 0; // by calls
    size_t receives_posted_ = 0;
    uint32_t last_reported_waiter_ = 0;
    rpc::Phase waiting_for_ = rpc::Phase::client;
    std::optional<io::TimePoint> starved_since_; // of locked memory
    bool heard_from_server_ = false;
    unsigned nudges_ = 0;
    io::Work flush_;
    io::Timer nudge_timer_;
    io::Timer starvation_timer_;
};

template <class Copy>
void Endpoint::copy_payload(rpc::Call& call, size_t size, Copy&& copy) {
    call.stopwatch.enter(rpc::Phase::copying);
    copy();
    counters_.copied_bytes.add(size);
    call.stopwatch.enter(rpc::Phase::registration);
}

} // namespace nfsrdma::rdma
