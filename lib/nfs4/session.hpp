// The client id and its session: sends COMPOUNDs, and notes what the server's answers say needs repair.
// NFSv4.0 has only the client id, whose loss then counts as the session's.
#pragma once

#include <map>

#include "lib/nfs4/compound.hpp"
#include "lib/nfs4/slots.hpp"
#include "lib/proto/stored.hpp"
#include "rpc/trunking_detector.hpp"

namespace nfsrdma::nfs4 {

struct OfferedClientId;

inline bool is_lost_session(Status status) {
    return status == Status::bad_session || status == Status::dead_session;
}

// What the state manager has to do. The first three hold ordinary calls back until it has.
struct Needs {
    bool session = false;
    bool reclaim = false;
    bool state_check = false;
    bool binding = false;
    bool delegations_returned = false;

    bool any_recovery() const { return session || reclaim || state_check; }
};

struct SessionGrant {
    SessionId session{};
    uint32_t slots = 0;
    uint64_t client_id = 0;
};

class Session : io::NonMovable {
public:
    Session(rpc::Environment& environment, rpc::Client& client, rpc::SharedCredential machine,
            uint32_t minor_version, bool wants_backchannel, ReferredServer server = {});
    // A worker's, which has no backchannel and can be used once it has joined.
    Session(rpc::Client& client, const Session& first);

    // data_server_session.cpp: in place of join(), for one that leads to a data server of the first's.
    io::Task<void> join_data_server(Session& first, uint32_t minor_version);
    io::Task<void> leave_data_server(Session& first);

    // Waits out a recovery, and tries again after DELAY, GRACE and the loss of the session.
    io::Task<void> run(Compound& compound);
    // For the state manager and for workers. It fails if the session is lost.
    io::Task<void> run_in_recovery(Compound& compound);
    io::Task<void> await_recovery(Caller caller);

    // Makes a session. True if the server holds none of our state.
    io::Task<bool> establish(Caller caller);
    void take_new_name();
    // Renews the lease. It does not wait for a recovery.
    io::Task<void> renew(Caller caller);
    // Renews it too, but ends only after any recovery that the reply has shown to be needed.
    io::Task<void> await_lease(Caller caller);
    // Of the path, or of whichever the call takes.
    io::Task<void> bind_connection(rpc::Path* path = nullptr);
    // trunking.cpp
    io::Task<rpc::TrunkingDetector::Verdict> detect_trunking(rpc::Path& path);
    io::Task<void> destroy();
    // Makes one more session under the client id, for a worker to join, and ends the `former`.
    io::Task<SessionGrant> create_another(SessionId former, io::TimePoint deadline);
    void join(const SessionGrant& grant);
    // takeover.cpp: gives up its own client id for a former daemon's, at the recovery that this asks for.
    Result<void> assume(const stored::ClientId& former);
    // After establish(), once no stateid of an earlier client id is left in the ledger.
    void record(bool is_creating_session = false);

    void limit_slots(size_t count) { slots_->limit_to(count); }
    void need(bool Needs::* what);
    // From when it ends until end_recovery(), no ordinary call is on the wire or has a result unprocessed.
    io::Task<void> begin_recovery();
    // With an error, those who wait for the recovery give up.
    void end_recovery(const Result<void>& for_waiters);

    Result<void> check_open() const { return client_.check_open(); }
    uint32_t minor_version() const { return minor_version_; }
    bool has_slots() const { return minor_version_ > 0; }
    ReferredServer server() const { return referred_as_; }
    // The form in which a call names it.
    StateId as_sent(const StateId& stateid) const { return has_slots() ? stateid.latest() : stateid; }
    uint64_t client_id() const { return client_id_; }
    // Null while there is no session.
    const SessionId* id() const { return slots_ ? &slots_->session() : nullptr; }
    const ChannelAttrs& channel() const { return channel_; }
    bool offers_layouts() const { return (role & server_.flags & as_metadata_server) != 0; }
    bool may_have_lost_state() const {
        return is_held_back() || environment_.loop.now() >= renewed() + lease;
    }
    bool has_backchannel() const { return has_backchannel_; }
    Caller machine(io::TimePoint deadline = io::never) const { return {machine_.get(), deadline}; }
    const rpc::SharedCredential& machine_credential() const { return machine_; }
    // Not counting those that only say "not now".
    uint64_t replies() const { return replies_; }

    // Whether the server must still honour our state, and can still call it back.
    bool is_healthy() const;
    bool is_held_back() const { return is_recovering_ || needs.any_recovery(); }
    io::TimePoint renewed() const { return renewed_; }

    io::Duration lease = std::chrono::seconds(90);
    bool may_have_former_layouts = false; // a former daemon's
    uint32_t role = 0;                    // asked of the server
    Needs needs;
    io::Condition needs_changed;

private:
    enum class Verdict : uint8_t { answered, same_slot_again, try_again };

    // A data server may have several connections, whose sessions are all made under one client id.
    struct SharedClientId {
        explicit SharedClientId(io::Loop& loop) : turn(loop, 1) {}
        io::Semaphore turn;
        uint64_t id = 0;
        uint32_t creation_sequence = 0, creations_in_doubt = 0;
    };

    // A server that loses one call's session this often is broken, not restarting.
    static constexpr unsigned max_session_faults = 16;
    static constexpr int max_path_changes = 16;

    void address(Compound& compound) const;
    bool must_authenticate(const Compound& compound) const {
        return client_.authenticator != nullptr && !client_.authenticator->knows(*compound.user);
    }
    io::Task<void> authenticate(Compound& compound, bool is_recovery);
    bool pass_to_machine(Compound& compound, const Error& error) const;
    io::Task<void> run_on_slot(Compound& compound, bool is_recovery);
    io::Task<void> renew_by_sequence(Caller caller);
    Result<Verdict> judge(SlotTable& table, const Compound& compound, const Result<void>& called,
                          io::TimePoint sent);
    io::Task<void> run_without_session(Compound& compound, bool waits_out_delay = true);
    io::Task<ExchangeIdResult> exchange_id(Caller caller, rpc::Path*& path);
    io::Task<void> create_session(Caller caller, rpc::Path* path);
    io::Task<void> run_creation(Op<CreateSession>& create, Caller caller, rpc::Path* path);
    io::Task<SessionGrant> create_for_worker(SessionId former, Caller caller);
    io::Task<void> destroy_session(SessionId session, Caller caller, bool waits_out_delay = true);
    void note_reply(Status status);
    void note_flags(uint32_t flags);
    void note_lost(const SlotTable& table);

    // takeover.cpp
    io::Task<void> end_former_sessions(Caller caller);

    // data_server_session.cpp
    io::Task<bool> leads_to(Session& first);
    io::Task<void> create_on_data_server(Session& first);

    // nfs40_client_id.cpp
    io::Task<void> run_without_slot(Compound& compound, bool is_recovery);
    io::Task<void> renew_client_id(Caller caller, rpc::Path* path);
    io::Task<OfferedClientId> ask_for_client_id(Caller caller, rpc::Path*& path);
    io::Task<void> confirm_client_id(Caller caller, const OfferedClientId& offer, rpc::Path* path);
    io::Task<bool> establish_client_id(Caller caller);
    io::Task<void> abandon_client_id();
    io::Task<rpc::TrunkingDetector::Verdict> detect_trunking_by_client_id(rpc::Path& path);

    rpc::Environment& environment_;
    rpc::Client& client_;
    rpc::SharedCredential machine_;
    uint32_t minor_version_;
    bool wants_backchannel_;
    ReferredServer referred_as_;
    std::string owner_;
    Verifier incarnation_;

    ExchangeIdResult server_; // as of the latest session
    uint64_t client_id_ = 0;
    bool is_unreported_ = false; // that the client id is new
    uint32_t creation_sequence_ = 0;
    uint32_t creations_in_doubt_ = 0; // counted in that sequence, though the server may not have
    io::Semaphore creating_;
    std::vector<SessionId> workers_sessions_;
    // From before assume(): a former daemon's sessions and this one's first, and this one's own client id.
    std::vector<SessionId> former_sessions_;
    uint64_t provisional_client_id_ = 0;
    std::map<std::pair<std::string, std::string>, SharedClientId>
        on_data_servers_; // by their owner and scope
    stored::Record record_;
    bool is_workers_ = false;       // or a data server's
    bool shares_client_id_ = false; // a data server's, with the metadata server
    std::shared_ptr<SlotTable> slots_;
    ChannelAttrs channel_;
    bool has_backchannel_ = false;
    io::TimePoint renewed_;
    io::TimePoint next_flag_check_;
    uint32_t flags_acted_on_ = 0;
    uint64_t replies_ = 0;

    bool is_recovering_ = false;
    std::map<uint32_t, io::TimePoint> ticket_deadlines_; // by uid, in this recovery
    size_t in_flight_ = 0;
    uint64_t failed_recoveries_ = 0;
    Error recovery_failure_{Layer::nfs, EIO};
    io::Condition recovered_;
    io::Condition drained_;
};

} // namespace nfsrdma::nfs4
