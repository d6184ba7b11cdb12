// What proves one attempt at a call, and its reply, under a flavour that has more than a fixed credential.
#pragma once

#include "rpc/credential.hpp"
#include "rpc/io/result.hpp"
#include "rpc/xdr/decoder.hpp"
#include "rpc/xdr/encoder.hpp"

namespace nfsrdma::rpc {

class Call;

class Seal : io::NonMovable {
public:
    virtual ~Seal() = default;

    // Whether it covers the arguments and results, whose data can then travel only inside the message
    // (RFC 8166, section 8.2.2.3).
    virtual bool covers_body() const { return false; }
    // Adds the credential, the verifier and the arguments to the header that begins at `start`.
    virtual void encode(xdr::Encoder& encoder, size_t start, const Call& call) const = 0;
    virtual bool verify(AuthFlavor flavor, io::ConstBytes verifier) = 0;
    // Gives the results in a covered body, which it may decrypt in place. Nothing if they are not genuine.
    virtual std::optional<io::ConstBytes> open(io::Bytes /*body*/) const { return std::nullopt; }
    // The server no longer knows what it was made with. True if a new seal may be accepted.
    virtual bool renew() { return false; }
};

// For a call that was not run because its user could not be authenticated, which a new ticket may mend.
inline constexpr uint32_t status_no_ticket = 0x1'0000;

inline Error ticket_error(int code, std::string message) {
    return {Layer::rpc, code, std::move(message), status_no_ticket};
}

inline bool lacks_ticket(const Error& error) {
    return error.layer() == Layer::rpc && error.status() == status_no_ticket;
}

template <class T>
bool lacks_ticket(const Result<T>& outcome) {
    return !outcome && lacks_ticket(outcome.error());
}

} // namespace nfsrdma::rpc
