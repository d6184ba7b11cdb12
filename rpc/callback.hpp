// Serves the calls that a server makes on our connection (RFC 8167).
#pragma once

#include "rpc/message.hpp"
#include "rpc/xdr/decoder.hpp"

namespace nfsrdma::rpc {

// Tested before any XID is matched: the two directions choose theirs independently.
bool is_call(io::ConstBytes message);

class CallbackService : io::NonMovable {
public:
    // The whole reply, or nothing for what is not an RPC call. With no service, every program is unavailable.
    static std::vector<std::byte> answer(CallbackService* service, io::ConstBytes message);

protected:
    CallbackService(uint32_t program, uint32_t version) : program_(program), version_(version) {}
    ~CallbackService() = default;

private:
    // For any procedure but NULL. Fails with EOPNOTSUPP for an unknown one, and otherwise for bad arguments.
    virtual Result<std::vector<std::byte>> run(uint32_t procedure, xdr::Decoder& arguments) = 0;

    uint32_t program_;
    uint32_t version_;
};

} // namespace nfsrdma::rpc
