// Making, binding and ending the session: the calls that carry no SEQUENCE.
#include <fmt/core.h>

#include <bit>

#include "lib/config/options.hpp"
#include "lib/nfs4/session.hpp"

namespace nfsrdma::nfs4 {
namespace {

constexpr uint32_t largest_message = largest_transfer + 4096;
// Holds the worst OPEN with its attributes. Linux divides 64 KiB among the slots, so less buys more of them.
constexpr uint32_t largest_cached_reply = 1792;
constexpr uint32_t most_slots = 256;
constexpr uint32_t least_operations = 8;
constexpr uint32_t callback_operations = 4;
// An NFSv4.0 server does not say how many it takes.
constexpr uint32_t operations_without_session = 16;

// It is shared with no other process, container or fork, whatever their names and pids.
std::string random_owner(rpc::Environment& environment) {
    return fmt::format("nfsrdma {} {} {:016x}{:016x}", rpc::machine_name(), getpid(),
                       environment.random.next64(), environment.random.next64());
}

} // namespace

Session::Session(rpc::Environment& environment, rpc::Client& client, rpc::SharedCredential machine,
                 uint32_t minor_version, bool wants_backchannel, ReferredServer server)
    : needs_changed(environment.loop),
      environment_(environment),
      client_(client),
      machine_(std::move(machine)),
      minor_version_(minor_version),
      wants_backchannel_(wants_backchannel),
      referred_as_(server),
      owner_(random_owner(environment)),
      incarnation_(std::bit_cast<Verifier>(environment.random.next64())),
      creating_(environment.loop, 1),
      channel_{0, largest_message, largest_message, 0, operations_without_session, 0, {}},
      recovered_(environment.loop),
      drained_(environment.loop) {}

Session::Session(rpc::Client& client, const Session& first)
    : Session(client.environment(), client, first.machine_, first.minor_version_, false) {
    is_workers_ = true;
}

void Session::take_new_name() {
    owner_ = random_owner(environment_);
}

io::Task<void> Session::run_without_session(Compound& compound, bool waits_out_delay) {
    address(compound);
    for (unsigned round = 0;; ++round) {
        CO_TRY(co_await client_.call(compound));
        note_reply(status_of(compound.outcome()));
        if (status_of(compound.outcome()) != Status::delay || !waits_out_delay) co_return compound.outcome();
        CO_TRY(co_await client_.pause(compound.caller, round));
    }
}

// `path` may be null, and becomes the one that was taken.
io::Task<ExchangeIdResult> Session::exchange_id(Caller caller, rpc::Path*& path) {
    Op<ExchangeId> exchange(incarnation_, Name{owner_}, role);
    exchange.arguments.implementation.items.push_back({{"nfsrdma"}, {"nfsrdma " NFSRDMA_VERSION}, {}});
    Compound compound("EXCHANGE_ID", caller, exchange);
    compound.only_path = path;
    CO_TRY(co_await run_without_session(compound));
    path = compound.path;
    co_return exchange.result;
}

io::Task<bool> Session::establish(Caller caller) {
    if (!has_slots()) co_return co_await establish_client_id(caller);
    if (slots_) (void)co_await destroy_session(slots_->session(), caller);
    CO_TRY(co_await end_former_sessions(caller));
    // A new client's first session must come from the address that made it, so both calls take one path.
    Result<void> created;
    for (int attempt = 0; attempt < max_path_changes; ++attempt) {
        rpc::Path* path = nullptr;
        CO_ASSIGN(server_, co_await exchange_id(caller, path));
        if ((server_.flags & ExchangeIdResult::confirmed) == 0 || server_.client_id != client_id_) {
            client_id_ = server_.client_id;
            creation_sequence_ = server_.sequence;
            creations_in_doubt_ = 0;
            workers_sessions_.clear();
            is_unreported_ = true;
        }
        created = co_await create_session(caller, path);
        // The server has restarted between the two.
        if (status_of(created) == Status::stale_client_id) continue;
        if (created || created.error().code() != ENOTCONN) break;
        created = Error(Layer::nfs, EIO, "every path breaks while the session is being made");
    }
    // The two ends disagree on the client's sequence, which only a new incarnation mends.
    if (status_of(created) == Status::misordered)
        incarnation_ = std::bit_cast<Verifier>(environment_.random.next64());
    CO_TRY(created);
    co_return std::exchange(is_unreported_, false);
}

// A sequence number that may have been used is left behind: the server would answer it from its cache.
// Only a worker's creation has no path.
io::Task<void> Session::run_creation(Op<CreateSession>& create, Caller caller, rpc::Path* path) {
    create.arguments.client_id = client_id_;
    create.arguments.fore = {
        0, largest_message, largest_message, largest_cached_reply, Compound::max_steps + 1, most_slots, {}};
    const auto callback_size =
        static_cast<uint32_t>((path != nullptr ? path->transport() : client_.transport()).max_callback());
    create.arguments.back = {0, callback_size, callback_size, 0, callback_operations, 1, {}};
    for (;; --creations_in_doubt_, --creation_sequence_) {
        create.arguments.sequence = creation_sequence_;
        Compound compound("CREATE_SESSION", caller, create);
        compound.only_path = path;
        record(true);
        const Result<void> outcome = co_await run_without_session(compound, path != nullptr);
        if (outcome) {
            ++creation_sequence_;
            creations_in_doubt_ = 0;
        }
        if (status_of(outcome) != Status::misordered || creations_in_doubt_ == 0) co_return outcome;
    }
}

io::Task<void> Session::create_session(Caller caller, rpc::Path* path) {
    Op<CreateSession> create;
    create.arguments.flags = wants_backchannel_ ? CreateSession::with_backchannel : 0;
    const uint64_t connection = path->connections();
    const io::TimePoint sent = environment_.loop.now();
    CO_TRY(co_await run_creation(create, caller, path));
    channel_ = create.result.fore;
    slots_ = std::make_shared<SlotTable>(environment_.loop, create.result.session,
                                         std::clamp(channel_.slots, 1U, most_slots));
    record();
    has_backchannel_ = wants_backchannel_ && (create.result.flags & CreateSession::with_backchannel) != 0;
    renewed_ = sent;
    // After a reconnect the reply may be a cached one, which bound the old connection.
    needs.binding = path->connections() != connection;
    // The others must be bound before their first SEQUENCE, which would bind them for the fore channel only.
    client_.distrust_all_but(path);
    if (has_backchannel_)
        environment_.tracer.emit<trace::Event::xprtrdma_cb_setup>({path->number()}, create.result.back.slots,
                                                                  create.arguments.back.max_request);
    if (channel_.max_operations < least_operations)
        co_return absurd_reply("a session that allows too few operations");
    co_return {};
}

io::Task<void> Session::bind_connection(rpc::Path* path) {
    if (!has_slots()) co_return co_await renew_client_id(machine(), path);
    const std::shared_ptr<SlotTable> table = slots_;
    using enum BindConnToSession::Direction;
    Op<BindConnToSession> bind(table->session(), is_workers_ ? fore : fore_or_both);
    Compound compound("BIND_CONN_TO_SESSION", machine(), bind);
    compound.only_path = path;
    const Result<void> bound = co_await run_without_session(compound);
    // A path that is still being checked may lead to a server that never had the session.
    if (path == nullptr && is_lost_session(status_of(bound))) note_lost(*table);
    co_return bound;
}

// It counts as in flight, so that no recovery makes a session or a client id meanwhile.
io::Task<SessionGrant> Session::create_another(SessionId former, io::TimePoint deadline) {
    CO_ASSIGN(const auto turn, co_await creating_.acquire_unless_cancelled());
    const Caller caller = machine(deadline);
    while (is_held_back()) CO_TRY(co_await await_recovery(caller));
    if (!has_slots()) co_return SessionGrant{.client_id = client_id_};
    ++in_flight_;
    Result<SessionGrant> grant = co_await create_for_worker(former, caller);
    if (--in_flight_ == 0) drained_.notify_all();
    co_return grant;
}

// A recovery waits for this, so it does not wait for a server that says "not now".
io::Task<SessionGrant> Session::create_for_worker(SessionId former, Caller caller) {
    if (std::erase(workers_sessions_, former) > 0) (void)co_await destroy_session(former, caller, false);
    Op<CreateSession> create;
    const Result<void> created = co_await run_creation(create, caller, nullptr);
    if (!created) {
        ++creation_sequence_;
        ++creations_in_doubt_;
        if (status_of(created) == Status::stale_client_id) need(&Needs::session);
        co_return created.error().prefixed("the server grants no further session");
    }
    workers_sessions_.push_back(create.result.session);
    record();
    const ChannelAttrs& granted = create.result.fore;
    if (granted.max_request < channel_.max_request || granted.max_reply < channel_.max_reply)
        co_return Error(Layer::nfs, ENOSPC, "the server grants a further session only with smaller messages");
    co_return SessionGrant{create.result.session, std::clamp(granted.slots, 1U, most_slots)};
}

void Session::join(const SessionGrant& grant) {
    if (has_slots()) slots_ = std::make_shared<SlotTable>(environment_.loop, grant.session, grant.slots);
    client_id_ = grant.client_id;
    needs = {};
}

io::Task<void> Session::destroy_session(SessionId session, Caller caller, bool waits_out_delay) {
    Op<DestroySession> destroy(session);
    Compound compound("DESTROY_SESSION", caller, destroy);
    co_return co_await run_without_session(compound, waits_out_delay);
}

io::Task<void> Session::destroy() {
    if (!has_slots()) co_return co_await abandon_client_id();
    const Caller caller = machine();
    for (const SessionId& session : workers_sessions_) (void)co_await destroy_session(session, caller);
    if (slots_) (void)co_await destroy_session(slots_->session(), caller);
    if (client_id_ == 0) co_return {};
    Op<DestroyClientId> forget(client_id_);
    Compound compound("DESTROY_CLIENTID", caller, forget);
    co_return co_await run_without_session(compound);
}

} // namespace nfsrdma::nfs4
