#include "rpc/client.hpp"

#include <fmt/core.h>

namespace nfsrdma::rpc {
namespace {

using namespace std::chrono_literals;
using trace::Event;

constexpr io::Duration first_backoff = 100ms;
constexpr io::Duration longest_backoff = 3s;

// A call that makes the server break the protocol on every connection would otherwise hang a
// hard mount for good.
constexpr unsigned max_protocol_faults = 4;

// Timeouts are found by a periodic sweep, so that a call costs no timer of its own.
io::Duration sweep_interval(const RetryPolicy& policy) {
    return std::min<io::Duration>(policy.timeout / 4, 1s);
}

} // namespace

Exchange::Exchange(Client& client, Call& call)
    : client_(client),
      call_(call),
      deadline_(client.environment_.loop, io::Callback::to<&Exchange::on_deadline>(this)) {}

bool Exchange::await_suspend(std::coroutine_handle<> coroutine) {
    if (client_.closed_) {
        outcome_ = *client_.closed_;
        return false;
    }
    park(coroutine);
    client_.begin(*this);
    return true;
}

void Exchange::on_deadline() {
    client_.abandon(*this, Error(Layer::rpc, ETIMEDOUT, "the server did not answer in time"));
}

// All of a host's processes share one space of XIDs in the server's duplicate cache, so ours start at random.
Client::Client(Environment& environment, std::unique_ptr<Transport> transport, RetryPolicy policy)
    : environment_(environment),
      transport_(std::move(transport)),
      policy_(policy),
      next_xid_(environment.random.next()),
      state_changed_(environment.loop),
      resubmit_(io::Callback::to<&Client::resubmit_all>(this)),
      reconnect_timer_(environment.loop, io::Callback::to<&Client::start_connecting>(this)),
      connect_timer_(environment.loop, io::Callback::to<&Client::on_connect_timeout>(this)),
      timeout_timer_(environment.loop, io::Callback::to<&Client::check_timeouts>(this)) {
    transport_->observe(*this);
    environment_.tracer.emit<Event::xprtrdma_create>({}, transport_->peer().to_string());
}

Client::~Client() {
    assert(exchanges_.empty());
    close(Error(Layer::rpc, ESHUTDOWN));
    environment_.tracer.emit<Event::xprtrdma_op_destroy>({}, transport_->peer().to_string());
}

io::Task<void> Client::connect() {
    start_connecting();
    while (state_ == State::connecting) co_await state_changed_.wait();
    if (state_ == State::disconnected && last_failure_) co_return *last_failure_;
    co_return {};
}

io::Task<void> Client::pause(Caller caller, unsigned round) {
    constexpr unsigned doublings = 7;
    constexpr io::Duration first_pause = 8ms;
    const io::Duration delay = first_pause * (1U << std::min(round, doublings));
    const io::Duration waited = delay * (1 + round - std::min(round, doublings));
    if (policy_.soft_error && waited > policy_.timeout * (policy_.retransmissions + 1)) {
        co_return Error(Layer::rpc, *policy_.soft_error, "the server stayed busy for too long");
    }
    if (environment_.loop.now() + delay > caller.deadline)
        co_return Error(Layer::rpc, ETIMEDOUT, "the server is busy");
    if (!closed_) co_await state_changed_.wait_at_most(delay);
    if (closed_) co_return *closed_;
    co_return {};
}

void Client::close(const Error& reason) {
    if (closed_) return;
    closed_ = reason;
    environment_.tracer.emit<Event::xprtrdma_op_close>({}, transport_->peer().to_string());
    transport_->disconnect(reason);
    reconnect_timer_.stop();
    if (on_connection_lost) on_connection_lost();
    state_changed_.notify_all();
    while (!exchanges_.empty()) finish(exchanges_.front(), reason);
}

void Client::begin(Exchange& exchange) {
    Call& call = exchange.call_;
    call.exchange = &exchange;
    call.sent = false;
    if (++next_task_ == 0) ++next_task_;
    call.origin = {.path = 0, .task = next_task_, .xid = next_xid_++};
    exchange.started_ = environment_.loop.now();
    exchanges_.push_back(exchange);
    if (call.caller.deadline != io::never) exchange.deadline_.start_at(call.caller.deadline);
    if (!timeout_timer_.running()) timeout_timer_.start_after(sweep_interval(policy_));

    if (state_ != State::connected) {
        schedule_connect();
    } else if (!resubmit_.is_linked()) {
        submit(exchange);
    }
}

void Client::submit(Exchange& exchange) {
    exchange.in_transport_ = true;
    exchange.was_in_flight_ = false;
    exchange.seen_sent_.reset();
    ++exchange.attempts_;
    exchange.call_.shape = exchange.call_.measure();
    transport_->submit(exchange.call_);
}

void Client::resubmit_all() {
    for (auto next = exchanges_.begin(); next != exchanges_.end() && state_ == State::connected;) {
        Exchange& exchange = *next++;
        if (!exchange.in_transport_) submit(exchange);
    }
}

void Client::finish(Exchange& exchange, Result<void> outcome) {
    const Call& call = exchange.call_;
    if (environment_.tracer.enabled(Event::rpc_done)) {
        environment_.tracer.emit<Event::rpc_done>(
            call.origin, outcome ? 0 : outcome.error().code(), exchange.attempts_,
            call.shape.size + call.shape.payload.size(), call.bytes_received,
            (environment_.loop.now() - exchange.started_).count(), 0, call.invalidated_by,
            call.procedure.name);
    }
    exchange.io::ListHook<Client>::unlink();
    exchange.deadline_.stop();
    exchange.outcome_ = std::move(outcome);
    environment_.loop.post(exchange);
}

// A sent call's memory is safe from the server only once the connection is gone.
void Client::abandon(Exchange& exchange, Error reason) {
    if (exchange.call_.sent) {
        exchange.abandoned_ = reason;
        transport_->disconnect(reason);
    } else {
        if (exchange.call_.is_queued()) transport_->withdraw(exchange.call_);
        finish(exchange, std::move(reason));
    }
}

void Client::on_finished(Call& call, Result<void> outcome) {
    if (outcome) backoff_ = {};
    if (std::exchange(in_outage_, false))
        environment_.warn("server " + transport_->peer().to_string() + " OK");
    finish(*call.exchange, std::move(outcome));
}

void Client::on_lost(Call& call, Loss loss) {
    Exchange& exchange = *call.exchange;
    call.sent = false;
    exchange.in_transport_ = false;
    exchange.was_in_flight_ = loss == Loss::possibly_executed;
}

std::vector<std::byte> Client::on_callback(io::ConstBytes message) {
    const trace::Origin origin{.xid = io::load_big<uint32_t>(message.data())};
    environment_.tracer.emit<Event::xprtrdma_cb_call>(origin, message.size());
    std::vector<std::byte> reply = CallbackService::answer(callbacks, message);
    xdr::Decoder decoder(reply);
    const AcceptStatus accepted = decoder.read<ReplyHeader>().accepted.status;
    if (!reply.empty())
        environment_.tracer.emit<Event::xprtrdma_cb_reply>(origin, accepted, decoder.read<uint32_t>());
    return reply;
}

void Client::on_connected() {
    connect_timer_.stop();
    state_ = State::connected;
    if (connection_count_++ > 0)
        environment_.tracer.emit<Event::xprtrdma_reconnect>({}, transport_->peer().to_string());
    if (!policy_.is_auxiliary) environment_.tracer.set_transport(transport_->describe());
    environment_.loop.post(resubmit_);
    state_changed_.notify_all();
}

void Client::on_disconnected(const Error& reason) {
    const bool was_connected = state_ == State::connected;
    connect_timer_.stop();
    state_ = State::disconnected;
    last_failure_ = reason;
    state_changed_.notify_all();
    environment_.tracer.emit<Event::xprtrdma_disconnect>({}, reason.code(), transport_->peer().to_string(),
                                                         reason.message());
    if (closed_) return;
    if (was_connected && on_connection_lost) on_connection_lost();

    for (auto next = exchanges_.begin(); next != exchanges_.end();) {
        Exchange& exchange = *next++;
        const bool suspect = std::exchange(exchange.was_in_flight_, false) && reason.code() == EPROTO;
        if (exchange.abandoned_) {
            finish(exchange, *exchange.abandoned_);
        } else if (exchange.call_.retry == Retry::never) {
            finish(exchange, Error(Layer::transport, reason.code(), reason.message()));
        } else if (suspect && ++exchange.protocol_faults_ == max_protocol_faults) {
            finish(exchange, reason.with_code(EIO));
        }
    }
    if (exchanges_.empty()) return;
    if (!was_connected || reason.code() == EPROTO) report_outage(reason.message());
    schedule_connect();
}

// The first attempt after a good reply is made at once. Jitter keeps a cluster's clients apart.
void Client::schedule_connect() {
    if (state_ != State::disconnected || reconnect_timer_.running()) return;
    const io::Duration delay = backoff_ - backoff_ * (environment_.random.next() % 256) / 1024;
    backoff_ = std::clamp(backoff_ * 2, first_backoff, longest_backoff);
    environment_.tracer.emit<Event::xprtrdma_op_connect>({}, delay / 1ms, transport_->peer().to_string());
    reconnect_timer_.start_after(delay);
}

void Client::start_connecting() {
    state_ = State::connecting;
    connect_timer_.start_after(policy_.connect_timeout);
    transport_->connect();
}

void Client::on_connect_timeout() {
    const std::string peer = transport_->peer().to_string();
    environment_.tracer.emit<Event::xprtrdma_conn_tout>({}, peer);
    transport_->disconnect(
        Error(Layer::transport, ETIMEDOUT,
              fmt::format("no answer from {} within {} s; check the address, the port and any firewall", peer,
                          policy_.connect_timeout / 1s)));
}

// An unanswered call keeps its credit, so it is never sent again on the same connection.
void Client::check_timeouts() {
    const io::TimePoint now = environment_.loop.now();
    bool overdue = false;
    for (auto next = exchanges_.begin(); next != exchanges_.end();) {
        Exchange& exchange = *next++;
        if (exchange.call_.sent && !exchange.seen_sent_) exchange.seen_sent_ = now;
        overdue = overdue || (exchange.call_.sent && exchange.seen_sent_ &&
                              now - *exchange.seen_sent_ >= policy_.timeout);
        if (!policy_.soft_error || now - exchange.started_ < policy_.timeout * (policy_.retransmissions + 1))
            continue;

        const Error gave_up(Layer::rpc, *policy_.soft_error,
                            "server " + transport_->peer().to_string() + " timed out");
        if (exchange.call_.sent) {
            exchange.abandoned_ = gave_up;
            overdue = true;
        } else {
            abandon(exchange, gave_up);
        }
    }
    if (overdue) {
        const Error silence(Layer::transport, ETIMEDOUT, "a call timed out");
        report_outage(silence.message());
        transport_->disconnect(silence);
    }
    if (!exchanges_.empty()) timeout_timer_.start_after(sweep_interval(policy_));
}

void Client::report_outage(const std::string& cause) {
    if (std::exchange(in_outage_, true)) return;
    environment_.warn(
        fmt::format("server {} not responding, still trying: {}", transport_->peer().to_string(), cause));
}

} // namespace nfsrdma::rpc
