// The calls that create and destroy a context (RFC 2203, sections 5.2 and 5.4).
#pragma once

#include "rpc/auth/context.hpp"
#include "rpc/auth/ticket_store.hpp"
#include "rpc/client.hpp"

namespace nfsrdma::gss {

// Where a context is used. Of the procedure, only the program and its version count.
struct Peer {
    rpc::Client& client;
    rpc::Path& path;
    rpc::Procedure procedure;
};

// One attempt, since a server accepts a token only once. If the connection ends with the token
// unanswered, it fails with ECONNABORTED, or with ETIME if the server may just have been too slow.
io::Task<std::shared_ptr<Context>> create_context(Peer peer, SharedTicket ticket, Service service);
io::Task<void> destroy_context(Peer peer, std::shared_ptr<Context> context, io::TimePoint deadline);

} // namespace nfsrdma::gss
