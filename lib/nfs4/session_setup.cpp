// Making, binding and ending the session: the calls that carry no SEQUENCE.
#include <fmt/core.h>

#include <bit>

#include "lib/core/options.hpp"
#include "lib/nfs4/session.hpp"

namespace nfsrdma::nfs4 {
namespace {

constexpr uint32_t largest_message = largest_transfer + 4096;
// Holds the worst OPEN with its attributes. Linux divides 64 KiB among the slots, so less buys more of them.
constexpr uint32_t largest_cached_reply = 1792;
constexpr uint32_t most_slots = 256;
constexpr uint32_t least_operations = 8;
constexpr uint32_t callback_operations = 4;
constexpr int max_path_changes = 16;

} // namespace

// A random owner is shared with no other process, container or fork, whatever their names and pids.
Session::Session(rpc::Environment& environment, rpc::Client& client, rpc::SharedCredential machine,
                 uint32_t minor_version, bool wants_backchannel)
    : needs_changed(environment.loop),
      environment_(environment),
      client_(client),
      machine_(std::move(machine)),
      minor_version_(minor_version),
      wants_backchannel_(wants_backchannel),
      owner_(fmt::format("nfsrdma {} {} {:016x}{:016x}", rpc::machine_name(), getpid(),
                         environment.random.next64(), environment.random.next64())),
      incarnation_(std::bit_cast<Verifier>(environment.random.next64())),
      recovered_(environment.loop),
      drained_(environment.loop) {}

io::Task<void> Session::run_without_session(Compound& compound) {
    compound.minor_version = minor_version_;
    for (unsigned round = 0;; ++round) {
        CO_TRY(co_await client_.call(compound));
        note_reply(compound);
        if (status_of(compound.outcome()) != Status::delay) co_return compound.outcome();
        CO_TRY(co_await client_.pause(compound.caller, round));
    }
}

// `path` may be null, and becomes the one that was taken.
io::Task<ExchangeIdResult> Session::exchange_id(Caller caller, rpc::Path*& path) {
    Op<ExchangeId> exchange(incarnation_, Name{owner_});
    exchange.arguments.implementation.items.push_back({{"nfsrdma"}, {"nfsrdma " NFSRDMA_VERSION}, {}});
    Compound compound("EXCHANGE_ID", caller, exchange);
    compound.only_path = path;
    CO_TRY(co_await run_without_session(compound));
    path = compound.path;
    co_return exchange.result;
}

io::Task<bool> Session::establish(Caller caller) {
    if (slots_) {
        Op<DestroySession> destroy(slots_->session());
        Compound destruction("DESTROY_SESSION", caller, destroy);
        (void)co_await run_without_session(destruction);
    }
    // A new client's first session must come from the address that made it, so both calls take one path.
    Result<void> created;
    for (int attempt = 0; attempt < max_path_changes; ++attempt) {
        rpc::Path* path = nullptr;
        CO_ASSIGN(server_, co_await exchange_id(caller, path));
        if ((server_.flags & ExchangeIdResult::confirmed) == 0 || server_.client_id != client_id_) {
            client_id_ = server_.client_id;
            creation_sequence_ = server_.sequence;
            is_unreported_ = true;
        }
        created = co_await create_session(caller, path);
        if (created || created.error().code() != ENOTCONN) break;
        created = Error(Layer::nfs, EIO, "every path breaks while the session is being made");
    }
    // The two ends disagree on the client's sequence, which only a new incarnation mends.
    if (status_of(created) == Status::misordered)
        incarnation_ = std::bit_cast<Verifier>(environment_.random.next64());
    CO_TRY(created);
    co_return std::exchange(is_unreported_, false);
}

io::Task<void> Session::create_session(Caller caller, rpc::Path* path) {
    const auto callback_size = static_cast<uint32_t>(path->transport().max_callback());
    Op<CreateSession> create(client_id_, creation_sequence_,
                             wants_backchannel_ ? CreateSession::with_backchannel : 0);
    create.arguments.fore = {
        0, largest_message, largest_message, largest_cached_reply, Compound::max_steps + 1, most_slots, {}};
    create.arguments.back = {0, callback_size, callback_size, 0, callback_operations, 1, {}};
    Compound compound("CREATE_SESSION", caller, create);
    compound.only_path = path;
    const uint64_t connection = path->connections();
    const io::TimePoint sent = environment_.loop.now();
    CO_TRY(co_await run_without_session(compound));

    ++creation_sequence_;
    channel_ = create.result.fore;
    slots_ = std::make_shared<SlotTable>(environment_.loop, create.result.session,
                                         std::clamp(channel_.slots, 1U, most_slots));
    has_backchannel_ = wants_backchannel_ && (create.result.flags & CreateSession::with_backchannel) != 0;
    renewed_ = sent;
    // After a reconnect the reply may be a cached one, which bound the old connection.
    needs.binding = path->connections() != connection;
    // The others must be bound before their first SEQUENCE, which would bind them for the fore channel only.
    client_.distrust_all_but(path);
    if (has_backchannel_)
        environment_.tracer.emit<trace::Event::xprtrdma_cb_setup>({path->number()}, create.result.back.slots,
                                                                  callback_size);
    if (channel_.max_operations < least_operations)
        co_return absurd_reply("a session that allows too few operations");
    co_return {};
}

io::Task<void> Session::bind_connection(rpc::Path* path) {
    const std::shared_ptr<SlotTable> table = slots_;
    Op<BindConnection> bind(table->session());
    Compound compound("BIND_CONN_TO_SESSION", machine(), bind);
    compound.only_path = path;
    const Result<void> bound = co_await run_without_session(compound);
    // A path that is still being vetted may lead to a server that never had the session.
    if (path == nullptr && is_lost_session(status_of(bound))) note_lost(*table);
    co_return bound;
}

io::Task<void> Session::destroy() {
    if (slots_) {
        Op<DestroySession> destroy(slots_->session());
        Compound compound("DESTROY_SESSION", machine(), destroy);
        (void)co_await run_without_session(compound);
    }
    if (client_id_ == 0) co_return {};
    Op<DestroyClientId> forget(client_id_);
    Compound compound("DESTROY_CLIENTID", machine(), forget);
    co_return co_await run_without_session(compound);
}

} // namespace nfsrdma::nfs4
