#include "lib/nfs4/state_manager.hpp"

namespace nfsrdma::nfs4 {
namespace {

using namespace std::chrono_literals;

// After this many refusals in a row, even a hard mount's calls fail rather than wait for good.
constexpr unsigned refusals_tolerated = 8;
constexpr io::Duration least_delegation_lifetime = 30s;

} // namespace

// Connecting again at once lets the server reach us, and shows a restart while its grace period lasts.
void StateManager::start() {
    client_.on_connection_lost = [this] { session_.need(&Needs::binding); };
    running_.spawn(keep());
}

io::Task<void> StateManager::stop() {
    client_.on_connection_lost = nullptr;
    must_stop_ = true;
    stopping_.notify_all();
    session_.needs_changed.notify_all();
    co_return co_await running_.join();
}

io::Task<void> StateManager::keep() {
    Needs& needs = session_.needs;
    while (!must_stop_ && client_.check_open()) {
        const io::TimePoint now = environment_.loop.now();
        const io::TimePoint renewal = session_.renewed() + session_.lease / 3;
        const bool return_all = std::exchange(needs.delegations_returned, false);
        state_.return_delegations(
            0, return_all ? io::never : now - std::max(session_.lease, least_delegation_lifetime));
        if (return_all && state_.layouts != nullptr) state_.layouts->start_returning_all();

        Result<void> outcome;
        if (needs.any_recovery()) {
            outcome = co_await recover();
        } else if (needs.binding) {
            outcome = co_await session_.bind_connection();
            // A server that will not bind still serves, and says so in each reply if it cannot call back.
            if (status_of(outcome) != Status::ok || outcome) needs.binding = false;
        } else if (now >= renewal) {
            outcome = co_await session_.renew(session_.machine());
        } else {
            co_await session_.needs_changed.wait_until(renewal);
            continue;
        }
        failures_ = outcome ? 0 : failures_ + 1;
        // Even after a success, so that a server which undoes each repair cannot make this spin.
        const bool is_urgent = failures_ == 1 && needs.session;
        if (!is_urgent && !must_stop_)
            co_await stopping_.wait_at_most(20ms * (1U << std::min(failures_, 7U)));
    }
    session_.end_recovery(client_.check_open());
    co_return {};
}

io::Task<void> StateManager::recover() {
    Result<void> outcome = co_await session_.begin_recovery();
    if (outcome) outcome = co_await repair();
    // An error from below NFS means that a soft mount's patience has ended.
    const bool is_final =
        !outcome && (outcome.error().layer() != Layer::nfs || failures_ >= refusals_tolerated);
    if (is_final) outcome = outcome.error().prefixed("cannot recover the session");
    if (is_final && outcome.error().layer() == Layer::nfs) outcome = outcome.error().with_code(EIO);
    session_.end_recovery(is_final ? outcome : Result<void>());
    co_return outcome;
}

io::Task<void> StateManager::repair() {
    Needs& needs = session_.needs;
    if (needs.session) {
        const Caller caller = session_.machine();
        const Result<bool> established = co_await session_.establish(caller);
        // The name belongs to a principal whose ticket the client no longer has (RFC 8881,
        // section 15.1.13.2).
        if (!established && status_of(established.error()) == Status::client_id_in_use)
            session_.take_new_name();
        CO_ASSIGN(const bool is_forgotten, established);
        needs.session = false;
        if (is_forgotten) {
            environment_.warn(
                "the server has restarted, or our lease has expired: recovering opens and locks");
            state_.forget_stateids();
            needs.reclaim = true;
        } else if (state_.has_delegations() ||
                   (state_.layouts != nullptr && state_.layouts->holds_layouts())) {
            // The new session renews the lease, but a recall may have been missed while there was none.
            needs.state_check = true;
        }
        session_.record();
    }
    if (needs.reclaim) {
        CO_TRY(co_await state_.reclaim());
        needs.reclaim = false;
    }
    if (needs.state_check) {
        CO_TRY(co_await state_.check_stateids());
        needs.state_check = false;
    }
    co_return {};
}

} // namespace nfsrdma::nfs4
