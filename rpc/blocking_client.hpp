// libtirpc's client on a socket of our own, for the side protocols. Everything here blocks.
#pragma once

#include <rpc/rpc.h>

#include <functional>

#include "rpc/io/descriptor.hpp"
#include "rpc/rpcbind.hpp"

namespace nfsrdma::rpc {

class BlockingClient {
public:
    using Codec = std::function<bool(XDR*)>;

    // `patience` is for connecting, and again for each call.
    static Result<BlockingClient> open(const SideServer& server, rpcprog_t program, rpcvers_t version,
                                       std::chrono::seconds patience);

    Result<void> call(rpcproc_t procedure, Codec arguments, Codec results) const;

private:
    struct Destroy {
        void operator()(CLIENT* client) const;
    };

    io::Descriptor socket_;
    std::unique_ptr<CLIENT, Destroy> client_;
    timeval timeout_{};
};

} // namespace nfsrdma::rpc
