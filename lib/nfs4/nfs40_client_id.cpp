// NFSv4.0's client id, and sending a COMPOUND with no session (RFC 7530, sections 9.1 and 9.5).
#include <bit>

#include "lib/nfs4/nfs40_wire.hpp"
#include "lib/nfs4/session.hpp"

namespace nfsrdma::nfs4 {
namespace {

constexpr unsigned max_corrections = 256;

bool may_mean_lost_lease(Status status) {
    return status == Status::expired || status == Status::stale_client_id || status == Status::stale_stateid;
}

} // namespace

io::Task<void> Session::run_without_slot(Compound& compound, bool is_recovery) {
    address(compound);
    compound.rely_on_request_cache();
    unsigned corrections = 0;
    unsigned faults = 0;
    for (unsigned pauses = 0;;) {
        if (must_authenticate(compound)) CO_TRY(co_await authenticate(compound, is_recovery));
        if (!is_recovery && is_held_back()) CO_TRY(co_await await_recovery(compound.caller));
        if (compound.prepare) CO_TRY(compound.prepare());
        ++in_flight_;
        Result<void> called = co_await client_.call(compound);
        compound.was_repeated = compound.was_repeated || compound.has_lost_copy;
        const bool is_corrected = compound.review && compound.review(called.has_value());
        const Result<void> outcome = called ? compound.outcome() : called;
        const Status status = status_of(outcome);
        if (called) note_reply(status);
        // Only RENEW tells the loss of all state from that of one stateid.
        if (may_mean_lost_lease(status) && !needs.session)
            called = co_await renew(machine(compound.caller.deadline));
        if (--in_flight_ == 0) drained_.notify_all();
        if (!called && pass_to_machine(compound, called.error())) continue;
        if (!called && called.error().layer() != Layer::nfs) co_return called;

        if (is_corrected && ++corrections < max_corrections) continue;
        if (may_mean_lost_lease(status) && needs.session && !is_recovery && ++faults < max_session_faults)
            continue;
        if (status != Status::delay && status != Status::grace) co_return outcome;
        compound.was_repeated = compound.was_repeated || status == Status::delay;
        CO_TRY(co_await client_.pause(compound.caller, pauses++));
    }
}

io::Task<void> Session::renew_client_id(Caller caller, rpc::Path* path) {
    Op<Renew> renewal(client_id_);
    Compound compound("RENEW", caller, renewal);
    compound.only_path = path;
    const io::TimePoint sent = environment_.loop.now();
    Result<void> outcome = co_await run_without_session(compound);
    if (status_of(outcome) == Status::callback_path_down) outcome = {};
    // A path that is still being checked may lead to another server.
    if (path != nullptr || renewal.arguments.client_id != client_id_) co_return outcome;
    if (outcome) renewed_ = std::max(renewed_, sent);
    if (may_mean_lost_lease(status_of(outcome))) need(&Needs::session);
    co_return outcome;
}

// `path` may be null, and becomes the one that was taken.
io::Task<OfferedClientId> Session::ask_for_client_id(Caller caller, rpc::Path*& path) {
    Op<SetClientId> set(incarnation_, Name{owner_});
    Compound compound("SETCLIENTID", caller, set);
    compound.only_path = path;
    CO_TRY(co_await run_without_session(compound));
    path = compound.path;
    co_return set.result;
}

io::Task<void> Session::confirm_client_id(Caller caller, const OfferedClientId& offer, rpc::Path* path) {
    Op<SetClientIdConfirm> confirm(offer);
    Compound compound("SETCLIENTID_CONFIRM", caller, confirm);
    compound.only_path = path;
    co_return co_await run_without_session(compound);
}

io::Task<bool> Session::establish_client_id(Caller caller) {
    if (client_id_ != 0) {
        const Result<void> renewed = co_await renew(caller);
        if (renewed) co_return false;
        if (!may_mean_lost_lease(status_of(renewed))) co_return renewed.error();
    }
    for (int attempt = 1;; ++attempt) {
        rpc::Path* path = nullptr;
        const io::TimePoint sent = environment_.loop.now();
        CO_ASSIGN(const OfferedClientId offer, co_await ask_for_client_id(caller, path));
        const Result<void> confirmed = co_await confirm_client_id(caller, offer, path);
        if (confirmed) {
            client_id_ = offer.client_id;
            renewed_ = sent;
            client_.distrust_all_but(path);
            co_return true;
        }
        // A late copy of the first call replaces the offer.
        const bool is_passing =
            confirmed.error().code() == ENOTCONN || status_of(confirmed) == Status::stale_client_id;
        if (!is_passing || attempt == max_path_changes) co_return confirmed.error();
    }
}

// A client id cannot be given back. But the server frees the state of a client that seems to have restarted,
// and with it whatever was granted in a reply that never came.
io::Task<void> Session::abandon_client_id() {
    if (client_id_ == 0) co_return {};
    incarnation_ = std::bit_cast<Verifier>(environment_.random.next64());
    const Caller caller = machine();
    rpc::Path* path = nullptr;
    CO_ASSIGN(const OfferedClientId offer, co_await ask_for_client_id(caller, path));
    co_return co_await confirm_client_id(caller, offer, path);
}

// Two servers may have handed out the same client id. But only the one that made an offer on the new path
// accepts its confirmation on an old one (RFC 7931, section 5.8).
io::Task<rpc::TrunkingDetector::Verdict> Session::detect_trunking_by_client_id(rpc::Path& path) {
    using enum rpc::TrunkingDetector::Verdict;
    const Caller caller = machine();
    const uint64_t client_id = client_id_;
    Result<void> known = co_await renew_client_id(caller, &path);
    if (!client_.has_usable_path())
        co_return known ? Result<rpc::TrunkingDetector::Verdict>(same_server) : known.error();
    if (known) {
        CO_ASSIGN(const auto turn, co_await creating_.acquire_unless_cancelled());
        rpc::Path* only = &path;
        CO_ASSIGN(const OfferedClientId offer, co_await ask_for_client_id(caller, only));
        known = error_of(Status::stale_client_id);
        if (offer.client_id == client_id) known = co_await confirm_client_id(caller, offer, nullptr);
    }
    if (known) co_return client_id == client_id_ ? same_server : not_yet_known;
    if (known.error().layer() != Layer::nfs) co_return known.error();
    // The server may just have forgotten us.
    CO_TRY(co_await renew(caller));
    co_return client_id == client_id_ ? another_server : not_yet_known;
}

} // namespace nfsrdma::nfs4
