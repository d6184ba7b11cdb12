#include "rpc/path.hpp"

#include <fmt/core.h>

namespace nfsrdma::rpc {
namespace {

using namespace std::chrono_literals;
using trace::Event;

constexpr io::Duration first_backoff = 100ms;
constexpr io::Duration longest_backoff = 3s;

} // namespace

Path::Path(Environment& environment, std::unique_ptr<Transport> transport, const RetryPolicy& policy,
           Owner& owner)
    : environment_(environment),
      transport_(std::move(transport)),
      policy_(policy),
      owner_(owner),
      peer_(transport_->peer().to_string()),
      number_(environment.tracer.claim_path(peer_)),
      reconnect_timer_(environment.loop, io::Callback::to<&Path::attempt_again>(this)),
      connect_timer_(environment.loop, io::Callback::to<&Path::on_connect_timeout>(this)) {
    transport_->observe(*this, number_);
    counters().role.set(static_cast<uint64_t>(policy.role));
    environment_.tracer.emit<Event::xprtrdma_create>({number_}, peer_);
}

Path::~Path() {
    transport_.reset();
    if (is_connected()) --environment_.connected_paths;
    environment_.tracer.emit<Event::xprtrdma_op_destroy>({number_}, peer_);
    environment_.tracer.release_path(number_);
}

template <Event event>
void Path::emit_state() {
    environment_.tracer.emit<event>({number_}, state_, attempts_, policy_.max_reconnect_attempts.value_or(0),
                                    policy_.max_reconnect_attempts.has_value(), failed_reconnects_,
                                    std::max<uint64_t>(connections_, 1) - 1, peer_);
}

void Path::enter(State state) {
    if (is_connected()) --environment_.connected_paths;
    state_ = state;
    if (is_connected()) ++environment_.connected_paths;
    counters().state.set(static_cast<uint64_t>(state));
    emit_state<Event::path_state>();
}

void Path::connect() {
    enter(State::connecting);
    connect_timer_.start_after(policy_.connect_timeout);
    transport_->connect();
}

// The first attempt after a good reply is made at once. Jitter keeps a cluster's clients apart.
void Path::reconnect() {
    if (state_ == State::unused) enter(State::reconnecting);
    if (state_ != State::reconnecting || reconnect_timer_.running()) return;
    const io::Duration delay = backoff_ - backoff_ * (environment_.random.next() % 256) / 1024;
    backoff_ = std::clamp(backoff_ * 2, first_backoff, longest_backoff);
    environment_.tracer.emit<Event::xprtrdma_op_connect>({number_}, delay / 1ms, peer_);
    reconnect_timer_.start_after(delay);
}

void Path::revive() {
    if (state_ != State::closed && state_ != State::reconnecting) return;
    attempts_ = 0;
    backoff_ = {};
    reconnect_timer_.stop();
    if (state_ == State::closed) enter(State::reconnecting);
    reconnect();
}

void Path::attempt_again() {
    ++attempts_;
    emit_state<Event::path_reconnect_work>();
    connect();
}

void Path::condemn(const Error& reason) {
    last_failure_ = reason;
    environment_.loop.post(condemned_);
}

void Path::quarantine(const Error& reason, io::Duration time) {
    backoff_ = time;
    disconnect(reason);
}

void Path::close(const Error& reason) {
    if (state_ == State::dead) return;
    environment_.tracer.emit<Event::xprtrdma_op_close>({number_}, peer_);
    reconnect_timer_.stop();
    if (state_ != State::closed) {
        enter(State::closing);
        emit_state<Event::path_close_conns>();
        transport_->disconnect(reason);
        enter(State::closed);
    }
    enter(State::dead);
}

void Path::on_connect_timeout() {
    environment_.tracer.emit<Event::xprtrdma_conn_tout>({number_}, peer_);
    disconnect(
        Error(Layer::transport, ETIMEDOUT,
              fmt::format("no answer from {} within {} s; check the address, the port and any firewall",
                          peer_, policy_.connect_timeout / 1s)));
}

void Path::on_connected() {
    connect_timer_.stop();
    attempts_ = 0;
    if (connections_++ > 0) {
        counters().reconnects.add();
        environment_.tracer.emit<Event::xprtrdma_reconnect>({number_}, peer_);
    }
    environment_.tracer.describe_path(number_, transport_->describe());
    enter(State::connected);
    owner_.on_path_up(*this);
}

void Path::on_disconnected(const Error& reason) {
    connect_timer_.stop();
    condemned_.unlink();
    is_trusted = false;
    heartbeat = {};
    last_failure_ = reason;
    environment_.tracer.emit<Event::xprtrdma_disconnect>({number_}, reason.code(), peer_, reason.message());
    if (state_ == State::closing) return;

    const bool was_connected = is_connected();
    if (was_connected) {
        emit_state<Event::path_error_recovery>();
    } else {
        if (attempts_ > 0) counters().failed_reconnects.set(++failed_reconnects_);
        enter(State::connecting_err);
    }
    if (policy_.max_reconnect_attempts && attempts_ >= *policy_.max_reconnect_attempts) {
        enter(State::closing);
        emit_state<Event::path_close_conns>();
        enter(State::closed);
    } else {
        enter(State::reconnecting);
    }
    owner_.on_path_down(*this, reason, was_connected);
}

void Path::count_calls_held(size_t count) {
    calls_held_ = count;
    counters().calls_in_flight.set(count);
}

void Path::submit(Call& call) {
    call.path = this;
    call.origin.path = number_;
    counters().calls.add();
    count_calls_held(calls_held_ + 1);
    transport_->submit(call);
}

void Path::withdraw(Call& call) {
    count_calls_held(calls_held_ - 1);
    transport_->withdraw(call);
}

void Path::on_finished(Call& call, Result<void> outcome) {
    count_calls_held(calls_held_ - 1);
    if (call.sent) {
        ++replies_;
        counters().sent_bytes.add(call.bytes_sent());
        counters().received_bytes.add(call.bytes_received);
    }
    // A probe or a check says nothing of the call that may break every connection.
    if (outcome && call.only_path == nullptr) backoff_ = {};
    owner_.on_finished(call, std::move(outcome));
}

void Path::on_lost(Call& call, Loss loss) {
    count_calls_held(calls_held_ - 1);
    owner_.on_lost(call, loss);
}

} // namespace nfsrdma::rpc
