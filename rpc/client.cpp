#include "rpc/client.hpp"

namespace nfsrdma::rpc {
namespace {

using namespace std::chrono_literals;
using trace::Event;

constexpr io::Duration wait_for_own_source = 1s;
constexpr unsigned max_renewals = 3;

std::vector<std::unique_ptr<Transport>> alone(std::unique_ptr<Transport> transport) {
    std::vector<std::unique_ptr<Transport>> transports;
    transports.push_back(std::move(transport));
    return transports;
}

} // namespace

Exchange::Exchange(Client& client, Call& call)
    : client_(client),
      call_(call),
      deadline_(client.environment_.loop, io::Callback::to<&Exchange::on_deadline>(this)),
      watcher_(io::Callback::to<&Exchange::on_cancelled>(this)) {}

bool Exchange::start(std::coroutine_handle<> coroutine, io::Cancellation* cancellation) {
    outcome_ = client_.check_open();
    if (outcome_ && cancellation != nullptr && cancellation->is_requested())
        outcome_ = cancellation->reason();
    if (!outcome_) return false;
    park(coroutine);
    cancellation_ = cancellation;
    if (cancellation != nullptr) cancellation->watch(watcher_);
    if (call_.caller.deadline != io::never) deadline_.start_at(call_.caller.deadline);
    client_.begin(*this);
    return true;
}

void Exchange::on_deadline() {
    client_.abandon(*this, Error(Layer::rpc, ETIMEDOUT, "the server did not answer in time"), true);
}

void Exchange::on_cancelled() {
    client_.abandon(*this, cancellation_->reason(), cancellation_->is_overdue());
}

Client::Client(Environment& environment, std::unique_ptr<Transport> transport, RetryPolicy policy)
    : Client(environment, alone(std::move(transport)), policy) {}

// All of a host's processes share one space of XIDs in the server's duplicate cache, so ours start at random.
Client::Client(Environment& environment, std::vector<std::unique_ptr<Transport>> transports,
               RetryPolicy policy)
    : paths_changed(environment.loop),
      environment_(environment),
      policy_(policy),
      next_xid_(environment.random.next()),
      route_waiting_(io::Callback::to<&Client::route_waiting>(this)),
      inject_disconnect_(io::Callback::to<&Client::inject_disconnect>(this)),
      sweep_timer_(environment.loop, io::Callback::to<&Client::sweep>(this)) {
    for (auto& transport : transports) {
        if (transports.size() > 1) transport->reserve_probe_credit();
        paths_.emplace_back(environment, std::move(transport), policy_, static_cast<Path::Owner&>(*this));
    }
    first_path_ = &paths_.front();
    next_path_ = paths_.begin();
}

Client::~Client() {
    close(Error(Layer::rpc, ESHUTDOWN));
}

io::Task<void> Client::pause(Caller caller, unsigned round) {
    constexpr unsigned doublings = 7;
    constexpr io::Duration first_pause = 8ms;
    const io::Duration delay = first_pause * (1U << std::min(round, doublings));
    const io::Duration waited = delay * (1 + round - std::min(round, doublings));
    if (policy_.soft_error && waited > policy_.patience())
        co_return Error(Layer::rpc, *policy_.soft_error, "the server stayed busy for too long");
    const io::TimePoint until = environment_.loop.now() + delay;
    if (until > caller.deadline) co_return Error(Layer::rpc, ETIMEDOUT, "the server is busy");
    if (!closed_) CO_TRY(co_await paths_changed.wait_unless_cancelled(until));
    if (caller.may_retry != nullptr && !(*caller.may_retry)())
        co_return Error(Layer::rpc, EBUSY, "the server is busy");
    co_return check_open();
}

void Client::close(const Error& reason) {
    if (closed_) return;
    closed_ = reason;
    for (Path& path : paths_) path.close(reason);
    if (on_connection_lost) on_connection_lost();
    paths_changed.notify_all();
    while (!exchanges_.empty()) finish(exchanges_.front(), reason);
}

void Client::begin(Exchange& exchange) {
    Call& call = exchange.call_;
    call.exchange = &exchange;
    call.sent = call.has_lost_copy = false;
    call.bytes_received = call.awaited_context = 0;
    call.invalidated_by = InvalidatedBy::none;
    call.shape = call.measure();
    if (++next_task_ == 0) ++next_task_;
    call.origin = {.path = first_path_->number(), .task = next_task_, .xid = next_xid_++};
    call.stopwatch.start(environment_.tracer, Phase::connection);
    if (null_procedure_.program == 0) null_procedure_.program = call.procedure.program;
    if (null_procedure_.program == call.procedure.program) null_procedure_.version = call.procedure.version;
    exchange.started_ = environment_.loop.recently();
    exchange.started_ns_ = environment_.tracer.now();
    exchanges_.push_back(exchange);
    start_sweeping();
    // Calls that waited for a path go first.
    if (!route_waiting_.is_linked() || call.only_path != nullptr) route(exchange);
}

void Client::account(Exchange& exchange, const Result<void>& outcome) {
    Call& call = exchange.call_;
    trace::Tracer& tracer = environment_.tracer;
    const uint64_t latency = tracer.now() - exchange.started_ns_;
    trace::ProcedureCounters& counters = tracer.procedure(call.procedure.name);
    if (outcome) ++environment_.replies;
    counters.calls.add();
    counters.errors.add(outcome ? 0 : 1);
    counters.retransmissions.add(std::max(exchange.attempts_, 1U) - 1);
    counters.sent_bytes.add(call.bytes_sent());
    counters.received_bytes.add(call.bytes_received);
    counters.nanoseconds.add(latency);
    counters.latency.buckets.at(trace::Histogram::bucket_of(latency)).add();
    call.stopwatch.report(call.origin);
    tracer.emit<Event::rpc_done>(call.origin, outcome ? 0 : outcome.error().code(), exchange.attempts_,
                                 call.bytes_sent(), call.bytes_received, latency, call.data_flow(),
                                 call.invalidated_by, call.procedure.name);
}

void Client::finish(Exchange& exchange, Result<void> outcome) {
    exchange.call_.seal.reset();
    if (waits_seen_ && exchange.started_ <= *waits_seen_) environment_.loop.post(republish_waits_);
    // A stand-in has taken the call's place in the trace too.
    if (exchange.call_.exchange == &exchange) account(exchange, outcome);
    if (exchange.is_unattended_) {
        delete static_cast<UnattendedCall*>(&exchange.call_);
        return;
    }
    exchange.io::ListHook<Client>::unlink();
    exchange.deadline_.stop();
    exchange.watcher_.unlink();
    exchange.outcome_ = std::move(outcome);
    environment_.loop.post(exchange);
}

// If the server can reach the caller's memory, only the reply or the end of the connection makes that safe.
void Client::abandon(Exchange& exchange, const Error& reason, bool may_disconnect) {
    Call& call = exchange.call_;
    if (call.sent && !leave_to_stand_in(exchange)) {
        exchange.abandoned_ = reason;
        if (may_disconnect)
            call.path->disconnect(Error(Layer::transport, reason.code(), "a call was given up"));
        return;
    }
    if (call.is_queued()) call.path->withdraw(call);
    finish(exchange, reason);
}

bool Client::leave_to_stand_in(Exchange& exchange) {
    Call& call = exchange.call_;
    if (call.modifies() || call.shape.has_data) return false;
    auto stand_in = std::make_unique<UnattendedCall>(*this, call.procedure, no_credential_);
    Exchange& heir = stand_in->own_exchange;
    stand_in->take_place_of(call);
    if (!call.path->replace(call, *stand_in)) return false;

    call.exchange = stand_in->exchange = &heir;
    stand_in->seal = std::move(call.seal);
    call.orphan = stand_in->orphan = std::make_shared<OrphanedRequest>();
    heir.is_unattended_ = heir.in_transport_ = true;
    heir.started_ = exchange.started_;
    heir.started_ns_ = exchange.started_ns_;
    heir.seen_sent_ = exchange.seen_sent_;
    heir.attempts_ = exchange.attempts_;
    exchanges_.push_back(stand_in.release()->own_exchange);
    return true;
}

void Client::on_finished(Call& call, Result<void> outcome) {
    if (call.sent && std::exchange(in_outage_, false))
        environment_.warn("server " + call.path->peer() + " OK");
    if (call.is_probe) on_probe_answered(*call.path);
    if (call.sent && call.only_path == nullptr) ++replies_;
    if (environment_.tracer.has_request() && !policy_.is_auxiliary())
        environment_.loop.post(inject_disconnect_);
    // A stand-in cannot decode the results, and has no need to.
    if (call.exchange->is_unattended_) outcome = {};
    if (call.seal && !outcome && reseal(*call.exchange, outcome)) return;
    finish(*call.exchange, std::move(outcome));
}

// True if the call will go again, with its XID, which the server may know from a copy that did run.
bool Client::reseal(Exchange& exchange, Result<void>& outcome) {
    Call& call = exchange.call_;
    const Error error = outcome.error();
    if (error.layer() == Layer::rpc && error.code() == EBADMSG) {
        // The true reply may be yet to come, and the call's credit still in use.
        call.path->condemn(Error(Layer::transport, EPROTO, error.message()));
        on_lost(call, Loss::possibly_executed);
        return true;
    }
    if (!is_stale_context(error) || !call.seal->renew()) return false;
    if (exchange.abandoned_) {
        outcome = *exchange.abandoned_;
        return false;
    }
    if (exchange.renewals_++ == max_renewals) {
        outcome =
            ticket_error(EACCES, "the server keeps refusing Kerberos contexts that it has just accepted")
                .with_remedy("check that its clock agrees with the KDC's");
        return false;
    }
    on_lost(call, Loss::never_sent);
    exchange.loss_.reset();
    environment_.loop.post(route_waiting_);
    return true;
}

void Client::on_lost(Call& call, Loss loss) {
    Exchange& exchange = *call.exchange;
    call.seal.reset();
    call.sent = false;
    call.stopwatch.enter(Phase::connection);
    exchange.in_transport_ = false;
    exchange.loss_ = loss;
    if (loss == Loss::never_sent) return;
    call.has_lost_copy = true;
    if (exchange.precedent_ || call.retry == Retry::freely || call.retry == Retry::never) return;
    const bool is_strict = call.retry == Retry::from_same_address || !policy_.writes_may_move; // invariant 3
    exchange.precedent_ = {call.path, call.path->transport().source(),
                           is_strict ? io::never : environment_.loop.now() + wait_for_own_source};
}

std::vector<std::byte> Client::on_callback(Path& path, io::ConstBytes message) {
    const trace::Origin origin{.path = path.number(), .xid = io::load_big<uint32_t>(message.data())};
    environment_.tracer.emit<Event::xprtrdma_cb_call>(origin, message.size());
    std::vector<std::byte> reply = CallbackService::answer(callbacks, message);
    xdr::Decoder decoder(reply);
    const AcceptStatus accepted = decoder.read<ReplyHeader>().accepted.status;
    if (!reply.empty())
        environment_.tracer.emit<Event::xprtrdma_cb_reply>(origin, accepted, decoder.read<uint32_t>());
    return reply;
}

} // namespace nfsrdma::rpc
