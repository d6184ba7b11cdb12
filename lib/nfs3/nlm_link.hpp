// The TCP connection to a server's lock manager, which is made when it is first needed.
#pragma once

#include "lib/config/options.hpp"
#include "lib/nfs3/nlm_wire.hpp"
#include "rpc/client.hpp"

namespace nfsrdma::nfs3::nlm {

// One task at a time may ask. As in Linux, xprtsec does not apply to it, nor to MOUNT and rpcbind.
class Link : io::NonMovable {
public:
    Link(rpc::Environment& environment, const io::Address& server, const Options& options,
         std::function<void()> on_lost);

    // Does nothing while it is connected.
    io::Task<void> connect(Caller caller);
    // One attempt, on the present connection or a new one.
    io::Task<Answer> ask(const Question& question, Caller caller);
    bool has_ever_connected() const { return has_ever_connected_; }
    // For a daemon whose predecessor has reached it.
    void presume_running() { has_ever_connected_ = true; }
    void close(const Error& reason);

    const io::Address& server() const { return server_; }
    // Linux knows a lock's holder by this address, so later connections keep to it.
    const io::Address& source() const { return source_; }
    // For the next connection, if there is none now. The empty address lets the system choose.
    void bind_to(const io::Address& source) {
        if (!is_connected_) source_ = source;
    }

private:
    rpc::Environment& environment_;
    io::Address server_; // port 0 asks rpcbind
    io::Address source_;
    rpc::ReservedPort reserved_port_;
    rpc::RetryPolicy policy_;
    std::function<void()> on_lost_;
    std::unique_ptr<rpc::Client> client_;
    bool is_connected_ = false;
    bool has_ever_connected_ = false;
    std::optional<Error> closed_;
};

} // namespace nfsrdma::nfs3::nlm
