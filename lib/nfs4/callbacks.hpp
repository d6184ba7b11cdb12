// Answers the server's CB_COMPOUNDs (RFC 8881, section 20). Whatever takes time is only started here.
#pragma once

#include "lib/nfs4/state.hpp"
#include "rpc/callback.hpp"

namespace nfsrdma::nfs4 {

class Callbacks final : public rpc::CallbackService {
public:
    Callbacks(Session& session, State& state)
        : CallbackService(callback_program, 1), session_(session), state_(state) {}

private:
    using Bytes = std::vector<std::byte>;

    Result<Bytes> run(uint32_t procedure, xdr::Decoder& arguments) override;
    // Each appends its result, if it succeeds.
    Status run_operation(uint32_t opcode, xdr::Decoder& arguments, Bytes& result);
    Status sequence(xdr::Decoder& arguments, Bytes& result);
    Status get_attributes(xdr::Decoder& arguments, Bytes& result);
    void recall_any(uint32_t keep, const Bitmap& kinds);
    Status notify_devices(xdr::Decoder& arguments);

    Session& session_;
    State& state_;
    // The back channel has one slot.
    SessionId slot_session_{};
    uint32_t slot_sequence_ = 0;
    bool is_replay_ = false;
    Bytes cached_reply_;
};

} // namespace nfsrdma::nfs4
