// Procedure 0, which every program has and which does nothing.
#pragma once

#include "rpc/call.hpp"

namespace nfsrdma::rpc {

// It tests one connection, so it is not tried again on another.
class NullCall : public Call {
public:
    NullCall(const Procedure& called, const Caller& on_behalf_of)
        : Call(called, Retry::never, on_behalf_of) {}

private:
    void encode_arguments(xdr::Encoder& /*encoder*/) const override {}
    void decode_results(xdr::Decoder& /*decoder*/) override {}
    size_t max_results() const override { return 0; }
};

} // namespace nfsrdma::rpc
