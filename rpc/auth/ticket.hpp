// A user's Kerberos ticket for an NFS server, which any thread may use and a helper process can pass on.
#pragma once

#include <chrono>

#include "rpc/auth/settings.hpp"
#include "rpc/seal.hpp"

namespace nfsrdma::gss {

// Memory that no core file has.
class Secret {
public:
    static Result<Secret> allocate(size_t size);
    io::Bytes bytes() const { return {memory_.get(), memory_.get_deleter().size}; }

private:
    struct Unmap {
        size_t size;
        void operator()(std::byte* memory) const;
    };
    Secret(std::byte* memory, size_t size) : memory_(memory, Unmap{size}) {}

    std::unique_ptr<std::byte, Unmap> memory_;
};

struct Ticket {
    std::chrono::seconds time_left() const;

    Secret credentials;       // with the session key, as krb5_marshal_credentials() gives them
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
