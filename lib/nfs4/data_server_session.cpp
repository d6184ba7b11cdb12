// A session with a data server of pNFS, which must know the client by the name that the metadata server does
// (RFC 8881, section 13.1). It holds no state, so one that is lost is replaced and not recovered.
#include "lib/nfs4/session.hpp"

namespace nfsrdma::nfs4 {

// One server may be both. If it has just restarted, a client id made here would end its grace period for us.
io::Task<bool> Session::leads_to(Session& first) {
    const Caller caller = machine();
    for (int attempt = 0; attempt < max_path_changes; ++attempt) {
        const uint64_t known = first.client_id_;
        rpc::Path* path = nullptr;
        CO_ASSIGN(server_, co_await exchange_id(caller, path));
        if (server_.server_major_id != first.server_.server_major_id ||
            server_.server_scope != first.server_.server_scope)
            co_return false;
        CO_TRY(co_await first.await_lease(caller));
        if (first.client_id_ == known) co_return server_.client_id == known;
    }
    co_return absurd_reply("a new client id at every call");
}

io::Task<void> Session::join_data_server(Session& first, uint32_t minor_version) {
    role = as_data_server;
    owner_ = first.owner_;
    incarnation_ = first.incarnation_;
    minor_version_ = minor_version;
    CO_ASSIGN(shares_client_id_, co_await leads_to(first));
    if (shares_client_id_) {
        minor_version_ = first.minor_version_;
        channel_ = first.channel_;
        CO_ASSIGN(const SessionGrant grant, co_await first.create_another(SessionId(), io::never));
        join(grant);
        co_return {};
    }
    CO_TRY(co_await create_on_data_server(first));
    Op<ReclaimComplete> complete;
    Compound compound("RECLAIM_COMPLETE", machine(), complete);
    const Result<void> completed = co_await run_in_recovery(compound);
    // One that is nothing but a data server must refuse it (section 13.6), and any other may need it.
    const Status status = status_of(completed);
    co_return status == Status::complete_already || status == Status::not_supported ? Result<void>()
                                                                                    : completed;
}

// Two connections that used one sequence number would get one session, and each other's replies.
io::Task<void> Session::create_on_data_server(Session& first) {
    const std::pair name(server_.server_major_id.value, server_.server_scope.value);
    SharedClientId& shared = first.on_data_servers_.try_emplace(name, environment_.loop).first->second;
    CO_ASSIGN(const auto turn, co_await shared.turn.acquire_unless_cancelled());
    client_id_ = shared.id;
    creation_sequence_ = shared.creation_sequence;
    creations_in_doubt_ = shared.creations_in_doubt;
    const Caller caller = machine();
    const Result<bool> made = co_await establish(caller);
    const uint32_t in_doubt = slots_ ? 0 : 1;
    shared.id = client_id_;
    shared.creation_sequence = creation_sequence_ + in_doubt;
    shared.creations_in_doubt = creations_in_doubt_ + in_doubt;
    CO_TRY(made);
    co_return {};
}

// The server keeps a client id that still has another session.
io::Task<void> Session::leave_data_server(Session& first) {
    if (!slots_) co_return {};
    const Caller caller = machine();
    if (!shares_client_id_) co_return co_await destroy();
    std::erase(first.workers_sessions_, slots_->session());
    co_return co_await destroy_session(slots_->session(), caller, false);
}

} // namespace nfsrdma::nfs4
