#include "lib/pnfs/link.hpp"

#include "lib/nfs3/data_calls.hpp"
#include "lib/nfs4/data_calls.hpp"
#include "rpc/null_call.hpp"

namespace nfsrdma::pnfs {
namespace {

constexpr std::chrono::seconds farewell_patience{1};

io::Payload fitted(io::Payload data, uint32_t largest_message) {
    return data.sub(0, std::min(data.size(), nfs4::room_for_data(largest_message)));
}

} // namespace

io::Task<std::unique_ptr<Link>> Link::open(Dialer& dialer, nfs4::Session& metadata, Endpoint endpoint,
                                           Version version, io::Duration patience) {
    CO_ASSIGN(auto connection, co_await dialer.dial(endpoint, version));
    std::unique_ptr<Link> link(new Link(std::move(connection), metadata));
    const Result<void> greeted = co_await link->greet(version, patience);
    if (greeted) co_return link;
    (void)co_await link->close();
    co_return greeted.error();
}

// Whatever else listens at the address must not hold up a call with data for a whole timeout.
io::Task<void> Link::greet(Version version, io::Duration patience) {
    rpc::Client& client = connection_->client();
    const Caller caller = metadata_.machine(client.environment().loop.now() + patience);
    rpc::NullCall ping({nfs4::program, version == Version::v3 ? nfs3::version : nfs4::version, 0, "NULL"},
                       caller);
    CO_TRY(co_await client.call(ping));
    if (version == Version::v3) co_return {};
    session_.emplace(client, metadata_);
    co_return co_await session_->join_data_server(metadata_, version == Version::v4_2 ? 2 : 1);
}

io::Task<void> Link::close() {
    rpc::Client& client = connection_->client();
    io::Cancellation limit(client.environment().loop, client.environment().loop.now() + farewell_patience);
    if (session_) {
        auto leaving = session_->leave_data_server(metadata_).under(&limit);
        (void)co_await leaving;
    }
    co_return co_await connection_->close();
}

io::Task<ReadReply> Link::read(Target target, io::Payload destination) {
    if (!session_) {
        nfs3::ReadCall call(target.caller, *target.handle, target.offset, destination);
        CO_TRY(co_await call.request.run(connection_->client()));
        co_return call.reply();
    }
    nfs4::ReadCall call(target.caller, *target.handle, target.stateid, target.offset,
                        fitted(destination, session_->channel().max_reply));
    CO_TRY(co_await session_->run_in_recovery(call.compound));
    co_return call.reply();
}

// The wait for the link may have outlasted the lease, and with it the writer's locks.
io::Task<WriteReply> Link::write(Target target, io::Payload source, Stability stability) {
    Result<void> leased;
    const Caller machine = metadata_.machine(target.caller.deadline);
    if (metadata_.may_have_lost_state()) leased = co_await metadata_.await_lease(machine);
    // An error from below NFS would count as an outage of the data server.
    if (!leased || *target.is_void) co_return nfs4::error_of(nfs4::Status::expired);
    if (!session_) {
        nfs3::WriteCall call(target.caller, *target.handle, target.offset, source, stability);
        CO_TRY(co_await call.request.run(connection_->client()));
        co_return call.reply();
    }
    nfs4::WriteCall call(target.caller, *target.handle, target.stateid, target.offset,
                         fitted(source, session_->channel().max_request), stability);
    CO_TRY(co_await session_->run_in_recovery(call.compound));
    co_return call.reply();
}

io::Task<Verifier> Link::commit(Target target) {
    if (!session_) {
        nfs3::ProcedureCall<nfs3::Commit> request(target.caller);
        request.arguments.file = nfs3::to_wire(*target.handle);
        CO_TRY(co_await request.run(connection_->client()));
        co_return request.result().verifier;
    }
    nfs4::CommitCall call(target.caller, *target.handle);
    CO_TRY(co_await session_->run_in_recovery(call.compound));
    co_return call.stabilise.result;
}

} // namespace nfsrdma::pnfs
