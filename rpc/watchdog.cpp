// Finds calls that have timed out and paths that have died in silence, by a periodic sweep, so that
// a call costs no timer of its own.
#include "rpc/client.hpp"

namespace nfsrdma::rpc {
namespace {

using namespace std::chrono_literals;

constexpr io::Duration longest_sweep_interval = 250ms;
constexpr io::Duration silence_before_probe = 500ms;
constexpr io::Duration suspicion_before_verdict = 1500ms;
constexpr io::Duration latency_probe_interval = 1s;
constexpr io::Duration first_wait_for_duplicate = 1s;
constexpr io::Duration overdue_after = 1s;
constexpr unsigned most_doublings = 10;

} // namespace

void Client::start_sweeping() {
    if (environment_.tracer.has_request() && !policy_.is_auxiliary())
        environment_.loop.post_flush(inject_disconnect_);
    if (!sweep_timer_.running())
        sweep_timer_.start_after(std::min(policy_.timeout / 4, longest_sweep_interval));
}

void Client::sweep() {
    const io::TimePoint now = environment_.loop.now();
    check_timeouts(now);
    waits_seen_ = publish_waits() ? std::optional(now) : std::nullopt;
    if (has_several_paths()) check_heartbeats(now);
    if (!exchanges_.empty()) start_sweeping();
}

// An unanswered call keeps its credit, so its connection must end before it is sent again (invariant 2).
//
// Linux drops the duplicate of an NFSv3 call that is still running, and sends the reply to the
// connection that is gone. Such a call is given less time, but more after each such reconnect, so
// that a slow server catches up.
void Client::check_timeouts(io::TimePoint now) {
    const io::Duration wait_for_duplicate =
        first_wait_for_duplicate * (1U << std::min(duplicates_dropped_, most_doublings));
    const io::Duration patience = policy_.soft_error ? policy_.patience() : io::Duration::max();
    std::vector<Path*> overdue;
    bool has_duplicates = false;
    bool has_dropped_duplicate = false;
    for (auto next = exchanges_.begin(); next != exchanges_.end();) {
        Exchange& exchange = *next++;
        const Call& call = exchange.call_;
        const bool is_duplicate = call.has_lost_copy && call.is_cached_by_server;
        has_duplicates = has_duplicates || is_duplicate;
        if (now - exchange.started_ >= patience) {
            exchange.abandoned_ =
                Error(Layer::rpc, *policy_.soft_error, "server " + first_path_->peer() + " timed out");
            if (!call.sent) {
                abandon(exchange, Error(*exchange.abandoned_), false);
                continue;
            }
        }
        if (exchange.precedent_ && now >= exchange.precedent_->binds_until) {
            exchange.precedent_.reset();
            environment_.loop.post(route_waiting_);
        }
        if (!call.sent) continue;
        if (!exchange.seen_sent_) exchange.seen_sent_ = now;
        const io::Duration waited = now - *exchange.seen_sent_;
        if (waited >= policy_.timeout_after(exchange.timeouts_) || now - exchange.started_ >= patience) {
            ++exchange.timeouts_;
            report_outage(*call.path, "a call timed out");
            overdue.push_back(call.path);
        } else if (is_duplicate && waited >= wait_for_duplicate) {
            has_dropped_duplicate = true;
            overdue.push_back(call.path);
        }
    }
    duplicates_dropped_ = has_duplicates ? duplicates_dropped_ + (has_dropped_duplicate ? 1 : 0) : 0;
    for (Path* path : overdue) path->disconnect(Error(Layer::transport, ETIMEDOUT, "a call timed out"));
}

// A call that never ends leaves no event, so nfsrdma-stat learns of it from here. False if none is held up.
bool Client::publish_waits() {
    struct Waits {
        uint64_t overdue = 0;
        uint64_t for_connection = 0;
        uint64_t for_ticket = 0;
        io::Duration longest{};
    };
    std::array<Waits, trace::max_paths> by_path{};
    const io::TimePoint now = environment_.loop.now();
    const bool is_connected = has_usable_path();
    for (const Exchange& exchange : exchanges_) {
        const Call& call = exchange.call_;
        if (call.is_probe) continue;
        Waits& waits = by_path.at((exchange.in_transport_ ? *call.path : paths_.front()).number());
        const io::Duration age = now - exchange.started_;
        if (exchange.in_transport_) {
            waits.overdue += age >= overdue_after ? 1 : 0;
        } else if (!is_connected || exchange.precedent_) {
            ++waits.for_connection;
        } else if (call.awaited_context != 0) {
            ++waits.for_ticket;
        } else {
            continue;
        }
        waits.longest = std::max(waits.longest, age);
    }
    for (Path& path : paths_) {
        const Waits& waits = by_path.at(path.number());
        trace::PathCounters& counters = path.counters();
        counters.calls_overdue.set(waits.overdue);
        counters.calls_awaiting_connection.set(waits.for_connection);
        counters.calls_awaiting_ticket.set(waits.for_ticket);
        counters.oldest_call_nanoseconds.set(static_cast<uint64_t>(waits.longest.count()));
    }
    return std::ranges::any_of(by_path, [](const Waits& waits) {
        return waits.overdue + waits.for_connection + waits.for_ticket > 0;
    });
}

// A server whose threads are all busy answers no probe on any path. So a path is dead only if it
// stays silent after another has answered a probe that was sent no earlier than its own.
void Client::check_heartbeats(io::TimePoint now) {
    const bool has_callers = std::exchange(replies_at_last_sweep_, replies_) != replies_;
    io::TimePoint witness_needed_after;
    io::TimePoint latest_answered_probe;
    for (Path& path : paths_) {
        Path::Heartbeat& heartbeat = path.heartbeat;
        if (std::exchange(heartbeat.replies_seen, path.replies()) != path.replies() ||
            path.calls_held() == 0) {
            heartbeat.silent_since.reset();
            heartbeat.suspect_since.reset();
        }
        if (!heartbeat.silent_since && path.calls_held() > 0) heartbeat.silent_since = now;
        if (heartbeat.silent_since && now - *heartbeat.silent_since >= silence_before_probe) {
            probe(path, now);
            if (heartbeat.probing_since && !heartbeat.suspect_since)
                witness_needed_after =
                    std::max({witness_needed_after, *heartbeat.probing_since, *heartbeat.silent_since});
        }
        latest_answered_probe = std::max(latest_answered_probe, heartbeat.last_probe_sent);
    }
    for (Path& path : paths_) {
        Path::Heartbeat& heartbeat = path.heartbeat;
        const bool is_measured = policy_.path_policy == PathPolicy::lowest_latency && has_callers &&
                                 now - heartbeat.last_probe_sent >= latency_probe_interval;
        if (is_measured || latest_answered_probe < witness_needed_after) probe(path, now);
        if (!heartbeat.probing_since || !heartbeat.silent_since) continue;
        if (!heartbeat.suspect_since &&
            latest_answered_probe >= std::max(*heartbeat.probing_since, *heartbeat.silent_since))
            heartbeat.suspect_since = now;
        if (!heartbeat.suspect_since || now - *heartbeat.suspect_since < suspicion_before_verdict) continue;
        const Error silence(Layer::transport, ENOLINK, "it is silent while another path answers");
        report_path_down(path, silence);
        path.disconnect(silence);
    }
}

void Client::probe(Path& path, io::TimePoint now) {
    if (!path.is_connected() || path.heartbeat.probing_since || !path.transport().can_probe()) return;
    auto* call = new UnattendedCall(*this, null_procedure_, no_credential_); // finish() frees it
    call->only_path = &path;
    call->is_probe = call->own_exchange.is_unattended_ = true;
    path.heartbeat.probing_since = now;
    begin(call->own_exchange);
}

void Client::on_probe_answered(Path& path) {
    Path::Heartbeat& heartbeat = path.heartbeat;
    const io::TimePoint now = environment_.loop.now();
    heartbeat.last_probe_sent = std::exchange(heartbeat.probing_since, std::nullopt).value_or(now);
    const io::Duration sample = now - heartbeat.last_probe_sent;
    heartbeat.round_trip =
        heartbeat.round_trip == io::Duration() ? sample : (heartbeat.round_trip + sample) / 2;
    heartbeat.suspect_since.reset();
    path.counters().probe_nanoseconds.set(static_cast<uint64_t>(heartbeat.round_trip.count()));
}

void Client::inject_disconnect() {
    const std::optional<uint16_t> wanted = environment_.tracer.take_request();
    for (Path& path : paths_) {
        if (!path.is_connected() || (wanted != path.number() && wanted != trace::every_path)) continue;
        environment_.tracer.emit<trace::Event::xprtrdma_op_inject_dsc>({path.number()}, path.peer());
        path.disconnect(Error(Layer::transport, ECONNABORTED, "nfsrdma-stat asked for a disconnect"));
    }
}

} // namespace nfsrdma::rpc
