// One connection to a data server, with its session unless that speaks NFSv3, and the calls that go there.
#pragma once

#include "lib/nfs4/session.hpp"
#include "lib/pnfs/dialer.hpp"

namespace nfsrdma::pnfs {

// Where a call goes on a data server, and as whom.
struct Target {
    Caller caller;
    const FileHandle* handle = nullptr;
    nfs4::StateId stateid;
    uint64_t offset = 0;
    const bool* is_void = nullptr; // for a WRITE: whether the layout is
};

class Link : io::NonMovable {
public:
    // Ends once the server has answered. After a success, close() must end before the link is destroyed.
    static io::Task<std::unique_ptr<Link>> open(Dialer& dialer, nfs4::Session& metadata, Endpoint endpoint,
                                                Version version, io::Duration patience);
    io::Task<void> close();
    void abort(const Error& reason) { connection_->client().close(reason); }

    // Like a backend's, these may do less than was asked.
    io::Task<ReadReply> read(Target target, io::Payload destination);
    io::Task<WriteReply> write(Target target, io::Payload source, Stability stability);
    io::Task<Verifier> commit(Target target);

    bool has_lost_session() const { return session_ && session_->needs.session; }

private:
    Link(std::unique_ptr<Connection> connection, nfs4::Session& metadata)
        : connection_(std::move(connection)), metadata_(metadata) {}
    io::Task<void> greet(Version version, io::Duration patience);

    std::unique_ptr<Connection> connection_;
    nfs4::Session& metadata_;
    std::optional<nfs4::Session> session_;
};

} // namespace nfsrdma::pnfs
