// A call's standing with the client, from its start to its outcome.
#pragma once

#include "rpc/io/sync.hpp"
#include "rpc/null_call.hpp"
#include "rpc/transport.hpp"

namespace nfsrdma::rpc {

class Client;

// Awaiting it sends the call and gives its outcome. It heeds the awaiting task's cancellation.
class Exchange : public io::Suspension, public io::ListHook<Client> {
public:
    Exchange(Client& client, Call& call);

    template <class Promise>
    bool await_suspend(std::coroutine_handle<Promise> coroutine) {
        return start(coroutine, coroutine.promise().cancellation);
    }
    Result<void> await_resume() { return std::move(outcome_); }

private:
    friend Client;
    // Where a call may have run that must not run twice.
    struct Precedent {
        const Path* path;
        io::Address source;
        io::TimePoint binds_until;
    };

    bool start(std::coroutine_handle<> coroutine, io::Cancellation* cancellation);
    void on_deadline();
    void on_cancelled();

    Client& client_;
    Call& call_;
    io::Timer deadline_;
    io::Cancellation* cancellation_ = nullptr;
    io::Cancellation::Watcher watcher_;
    Result<void> outcome_;
    uint64_t started_ns_ = 0; // on the tracer's clock
    io::TimePoint started_;
    std::optional<io::TimePoint> seen_sent_;
    std::optional<Error> abandoned_; // it is not sent again, and ends with this unless its reply comes
    std::optional<Precedent> precedent_;
    std::optional<Loss> loss_; // from the end of its connection until that has been dealt with
    bool in_transport_ = false;
    bool is_unattended_ = false;
    unsigned attempts_ = 0;
    unsigned timeouts_ = 0;
    unsigned protocol_faults_ = 0;
    unsigned renewals_ = 0; // of its seal
};

// A call that nobody awaits: a probe, or the stand-in for one whose caller has left. The client frees it.
class UnattendedCall final : public NullCall {
public:
    UnattendedCall(Client& client, const Procedure& called, const Credential& credential)
        : NullCall(called, {&credential}), own_exchange(client, *this) {}

    Exchange own_exchange;
};

} // namespace nfsrdma::rpc
