// Takes a new connection from plain text to TLS (RFC 9289, section 4.1).
#pragma once

#include "rpc/io/stream.hpp"
#include "rpc/tls/context.hpp"

namespace nfsrdma::tls {

class Session;

// It sends the probe, shakes hands, and makes a NULL call under TLS, since only a reply shows that the server
// has accepted this client. Nothing else may use the stream until that has come.
class Upgrade : io::NonMovable {
public:
    // The context must have credentials. It uses `xid` and the next.
    Upgrade(io::Stream& stream, const Context& context, uint32_t xid);

    // To be called at first, and whenever the stream is ready. True once it may carry calls.
    Result<bool> advance();
    // Says how far the upgrade had come when its connection failed or its time ran out.
    Error explain(const Error& reason) const;
    // Once it has ended.
    std::string describe() const;

private:
    enum class Step : uint8_t { probing, shaking_hands, confirming };

    void queue_null_call(uint32_t flavor);
    Result<bool> receive_reply();
    Result<void> start_session();
    Result<bool> read();

    io::Stream& stream_;
    const Context& context_;
    uint32_t xid_;
    Step step_ = Step::probing;
    Session* session_ = nullptr; // the stream's
    std::vector<std::byte> received_;
    std::vector<std::byte> reply_;
};

} // namespace nfsrdma::tls
