// NFSv4 on a further thread's connections: in a session of its own, under the client's one id (RFC 8881,
// section 2.10.5), so that the two share no slots.
#include "lib/core/carrier.hpp"

#include "lib/nfs4/data_calls.hpp"
#include "lib/nfs4/operations.hpp"

namespace nfsrdma::nfs4 {
namespace {

StateId stateid_on(const Ticket& ticket) {
    return {0, ticket.state};
}

// It repairs nothing, so no call of its own waits for a recovery.
class SessionCarrier final : public Carrier {
public:
    SessionCarrier(rpc::Client& client, const Session& first) : session_(client, first) {}

    io::Task<ReadReply> read(const Ticket& ticket, uint64_t offset, io::Payload destination) override {
        ReadCall call(*ticket.file, stateid_on(ticket), offset, destination);
        CO_TRY(co_await session_.run_in_recovery(call.compound));
        co_return call.reply();
    }

    io::Task<WriteReply> write(const Ticket& ticket, uint64_t offset, io::Payload source,
                               Stability stability) override {
        WriteCall call(*ticket.file, stateid_on(ticket), offset, source, stability);
        CO_TRY(co_await session_.run_in_recovery(call.compound));
        co_return call.reply();
    }

    void join(const Admission& admission) override { session_.join(admission); }
    bool is_admitted() const override { return !session_.needs.session; }

    io::Task<void> check(io::TimePoint deadline) override {
        if (!is_admitted()) co_return error_of(Status::bad_session);
        Compound compound("SEQUENCE", session_.machine(deadline));
        co_return co_await session_.run_in_recovery(compound);
    }

    // Only the server that made the session knows it.
    io::Task<rpc::PathVetter::Verdict> vet(rpc::Path& path) override {
        CO_TRY(co_await session_.bind_connection(&path));
        co_return rpc::PathVetter::Verdict::same_server;
    }

private:
    Session session_;
};

} // namespace

std::unique_ptr<Carrier> Operations::make_carrier(rpc::Client& client) const {
    return std::make_unique<SessionCarrier>(client, session_);
}

std::optional<Ticket> Operations::ticket_for(const OpenFile& file) const {
    const StateId* stateid = settled_stateid(file);
    if (stateid == nullptr) return std::nullopt;
    return Ticket{&file, stateid->other};
}

} // namespace nfsrdma::nfs4
