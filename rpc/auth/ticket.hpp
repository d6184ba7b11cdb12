// A user's Kerberos ticket for an NFS server, which any thread may use and a helper process can pass on.
#pragma once

#include <chrono>

#include "rpc/auth/settings.hpp"
#include "rpc/io/secret.hpp"
#include "rpc/seal.hpp"

namespace nfsrdma::gss {

struct Ticket {
    std::chrono::seconds time_left() const { return std::chrono::seconds(ends - time(nullptr)); }

    io::Secret credentials;   // with the session key, as krb5_marshal_credentials() gives them
    int64_t ends = 0;         // by this host's clock
    int32_t clock_offset = 0; // how far ahead of that the KDC's is
};

// Any thread may call it, several at once, and it may block.
class TicketSource : io::NonMovable {
public:
    virtual ~TicketSource() = default;
    virtual Result<Ticket> fetch(const rpc::Identity& user, const Settings& settings,
                                 const std::string& host) = 0;
};

} // namespace nfsrdma::gss
