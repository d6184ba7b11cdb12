// Gives each call a path, and deals with paths that come and go.
#include <fmt/core.h>

#include "rpc/client.hpp"

namespace nfsrdma::rpc {
namespace {

using namespace std::chrono_literals;

// How long the first path that is up waits for the others.
constexpr io::Duration straggler_patience = 1s;

// A call that makes the server break the protocol on every connection would otherwise hang a
// hard mount for good.
constexpr unsigned max_protocol_faults = 4;

bool is_connecting(const Path& path) {
    return path.state() == Path::State::connecting;
}

bool is_closed(const Path& path) {
    return path.state() == Path::State::closed;
}

} // namespace

io::Task<void> Client::connect() {
    is_starting_ = true;
    for (Path& path : paths_) path.connect();
    io::TimePoint until = io::never;
    while (std::ranges::any_of(paths_, is_connecting) && environment_.loop.now() < until) {
        CO_TRY(co_await paths_changed.wait_unless_cancelled(until));
        if (std::ranges::any_of(paths_, &Path::is_connected))
            until = std::min(until, environment_.loop.now() + straggler_patience);
    }
    is_starting_ = false;
    const auto first = std::ranges::find_if(paths_, &Path::is_connected);
    if (first == paths_.end()) co_return paths_.front().last_failure();
    first_path_ = &*first;
    trust(*first);
    for (Path& path : paths_) {
        if (!path.is_connected()) report_path_down(path, path.last_failure());
    }
    restore_paths();
    co_return {};
}

std::string Client::describe() const {
    if (!has_several_paths()) return transport().describe();
    std::string kinds;
    for (const Path& path : paths_) {
        const std::string kind = path.transport().describe();
        if (path.is_usable() && kinds.find(kind) == std::string::npos)
            kinds += (kinds.empty() ? ": " : "; ") + kind;
    }
    return fmt::format("{} of {} paths{}", std::ranges::count_if(paths_, &Path::is_usable), paths_.size(),
                       kinds);
}

bool Client::has_usable_path() const {
    return std::ranges::any_of(paths_, &Path::is_usable);
}

void Client::trust(Path& path) {
    path.is_trusted = true;
    if (!policy_.is_auxiliary()) environment_.tracer.set_transport(describe());
    if (std::exchange(path.is_reported_down, false))
        environment_.warn(fmt::format("path {} is up: {}", path.number(), path.transport().describe()));
    environment_.loop.post(route_waiting_);
    paths_changed.notify_all();
}

void Client::distrust_all_but(const Path* kept) {
    if (!has_several_paths()) return;
    for (Path& path : paths_) path.is_trusted = path.is_trusted && &path == kept;
    paths_changed.notify_all();
}

void Client::revive_paths() {
    for (Path& path : paths_) path.revive();
}

// With every path closed, a new call gets a new round of attempts.
void Client::restore_paths() {
    if (std::ranges::all_of(paths_, is_closed)) revive_paths();
    for (Path& path : paths_) path.reconnect();
}

// Linux finds a duplicate by its source address, and over TCP by its source port too.
bool Client::may_carry(const Path& path, const Exchange& exchange) {
    const auto& precedent = exchange.precedent_;
    return !precedent || precedent->source == path.transport().source();
}

// The search starts behind the last choice, so that equals take turns.
Path* Client::choose_path(const Exchange& exchange) {
    const auto cost = [this](const Path& path) {
        const int64_t measure =
            policy_.path_policy == PathPolicy::least_in_flight  ? static_cast<int64_t>(path.calls_held())
            : policy_.path_policy == PathPolicy::lowest_latency ? path.heartbeat.round_trip.count()
                                                                : 0;
        return std::pair(path.heartbeat.suspect_since.has_value(), measure);
    };
    auto best = paths_.end();
    auto path = next_path_;
    for (size_t left = paths_.size(); left > 0; --left) {
        if (path->is_usable() && may_carry(*path, exchange) &&
            (best == paths_.end() || cost(*path) < cost(*best)))
            best = path;
        if (++path == paths_.end()) path = paths_.begin();
    }
    if (best == paths_.end()) return nullptr;
    next_path_ = std::next(best) == paths_.end() ? paths_.begin() : std::next(best);
    return &*best;
}

bool Client::authenticate(Exchange& exchange, Path& path) {
    Call& call = exchange.call_;
    const Result<bool> is_ready = authenticator->prepare(call, path);
    call.stopwatch.enter(is_ready.value_or(false) ? Phase::connection : Phase::ticket);
    if (!is_ready) finish(exchange, is_ready.error());
    if (!is_ready.value_or(false)) return false;
    call.shape = call.measure();
    return true;
}

void Client::route(Exchange& exchange) {
    Call& call = exchange.call_;
    if (call.may_be_sent) {
        const Result<bool> is_free = call.may_be_sent();
        if (!is_free) finish(exchange, is_free.error());
        if (!is_free.value_or(false)) return;
    }
    const bool is_bound = call.only_path != nullptr && has_several_paths();
    if (is_bound && !call.only_path->is_connected()) {
        finish(exchange, Error(Layer::transport, ENOTCONN));
        return;
    }
    Path* path = is_bound ? call.only_path : choose_path(exchange);
    if (path == nullptr) {
        call.stopwatch.enter(Phase::connection);
        restore_paths();
        return;
    }
    if (path->is_condemned() || (authenticator != nullptr && !authenticate(exchange, *path))) return;
    exchange.in_transport_ = true;
    exchange.seen_sent_.reset();
    ++exchange.attempts_;
    path->submit(call);
}

void Client::route_waiting() {
    for (auto next = exchanges_.begin(); next != exchanges_.end();) {
        Exchange& exchange = *next++;
        if (!exchange.in_transport_) route(exchange);
    }
}

// Over TCP, another socket may have taken the source port in the meantime. A WRITE then outwaits its first
// copy, since failing it would lose its data.
void Client::on_path_up(Path& path) {
    for (auto next = exchanges_.begin(); next != exchanges_.end();) {
        Exchange& exchange = *next++;
        auto& precedent = exchange.precedent_;
        if (exchange.in_transport_ || !precedent || precedent->path != &path || may_carry(path, exchange) ||
            precedent->binds_until != io::never)
            continue;
        if (exchange.call_.retry == Retry::preferably_from_same_address) {
            precedent->binds_until = environment_.loop.now() + lost_copy_lifetime;
            continue;
        }
        finish(exchange,
               Error(Layer::rpc, EIO,
                     "the call may have run, and cannot be repeated safely from another source port"));
    }
    if (!has_several_paths()) trust(path);
    paths_changed.notify_all();
}

std::optional<Error> Client::why_not_again(Exchange& exchange, const Error& reason) {
    const Call& call = exchange.call_;
    const std::optional<Loss> loss = std::exchange(exchange.loss_, std::nullopt);
    // A path that was found dead (ENOLINK) has had its moment, and a closed one will not be back.
    if (exchange.precedent_ && exchange.precedent_->binds_until != io::never &&
        (reason.code() == ENOLINK || is_closed(*exchange.precedent_->path))) {
        exchange.precedent_.reset();
    }
    if (exchange.abandoned_) return exchange.abandoned_;
    if (call.only_path != nullptr && has_several_paths())
        return Error(Layer::transport, ENOTCONN, reason.message());
    if ((call.retry == Retry::never && (loss || !has_usable_path())) ||
        exchange.attempts_ >= policy_.max_attempts.value_or(UINT_MAX))
        return Error(Layer::transport, reason.code(), reason.message());
    if (loss == Loss::possibly_executed && reason.code() == EPROTO &&
        ++exchange.protocol_faults_ == max_protocol_faults)
        return reason.with_code(EIO);
    // The path that the call was lost on is judged by its source only once it is up again.
    const auto is_of_no_use = [&](const Path& path) {
        return is_closed(path) || (!may_carry(path, exchange) && &path != exchange.precedent_->path);
    };
    if (std::ranges::all_of(paths_, is_of_no_use))
        return Error(Layer::rpc, EIO, "max_reconnect_attempts was reached: " + reason.message());
    return std::nullopt;
}

void Client::on_path_down(Path& path, const Error& reason, bool was_connected) {
    paths_changed.notify_all();
    if (is_starting_) return;
    if (!policy_.is_auxiliary() && has_several_paths()) environment_.tracer.set_transport(describe());
    if (was_connected && on_connection_lost) on_connection_lost();
    for (auto next = exchanges_.begin(); next != exchanges_.end();) {
        Exchange& exchange = *next++;
        if (exchange.in_transport_) continue;
        if (auto failure = why_not_again(exchange, reason)) finish(exchange, std::move(*failure));
    }
    // A server closes idle connections, which is no news unless the next one fails.
    const bool is_news = !was_connected || reason.code() == EPROTO || reason.code() == EBADMSG;
    if (is_news || is_closed(path)) report_path_down(path, reason);
    if (is_news && !exchanges_.empty() && !has_usable_path()) report_outage(path, reason.message());
    if (!exchanges_.empty() || has_several_paths()) path.reconnect();
    if (!exchanges_.empty() && has_usable_path()) environment_.loop.post(route_waiting_);
}

void Client::report_path_down(Path& path, const Error& reason) {
    if (!has_several_paths() || (std::exchange(path.is_reported_down, true) && !is_closed(path))) return;
    environment_.warn(fmt::format("path {} to {} is {}: {}", path.number(), path.peer(),
                                  is_closed(path) ? "closed after max_reconnect_attempts" : "down",
                                  reason.message()));
}

void Client::report_outage(const Path& path, const std::string& cause) {
    // Nobody keeps trying a data server, and whoever gives one up says so.
    if (policy_.role == trace::PathRole::data_server || std::exchange(in_outage_, true)) return;
    environment_.warn(fmt::format("server {} not responding, still trying: {}", path.peer(), cause));
}

} // namespace nfsrdma::rpc
