// Makes one call of NFSv3 or NFSACL.
#pragma once

#include "lib/nfs3/wire.hpp"
#include "lib/proto/operation_trace.hpp"
#include "lib/proto/status.hpp"
#include "rpc/client.hpp"
#include "rpc/xdr/bound.hpp"

namespace nfsrdma::nfs3 {

template <class Called>
class ProcedureCall final : public rpc::Call {
public:
    explicit ProcedureCall(Caller on_behalf_of)
        : Call({Called::program, version, Called::number, Called::name}, Called::retry, on_behalf_of) {
        is_cached_by_server = Called::retry != rpc::Retry::freely;
    }

    io::Task<void> run(rpc::Client& client) {
        return traced(client.environment().tracer, *this, ask(client));
    }

    typename Called::Success& result() { return reply_.success; }
    const typename Called::Failure& failure() const { return reply_.failure; }

    typename Called::Arguments arguments;
    // How much of a list the arguments allow the reply to hold.
    size_t list_bytes = 0;
    bool was_repeated = false; // after an attempt that may have run

private:
    // Asks again for as long as the server says to try later.
    io::Task<void> ask(rpc::Client& client) {
        for (unsigned round = 0;; ++round) {
            CO_TRY(co_await client.call(*this));
            was_repeated = was_repeated || has_lost_copy;
            if (reply_.status == 0) co_return {};
            if (reply_.status != status_try_later) co_return nfs_error(reply_.status);
            was_repeated = true;
            CO_TRY(co_await client.pause(caller, round));
        }
    }

    void encode_arguments(xdr::Encoder& encoder) const override { encoder(arguments); }
    void decode_results(xdr::Decoder& decoder) override { decoder(reply_); }
    size_t max_results() const override { return xdr::Bound::of<Reply<Called>>() + list_bytes; }

    Reply<Called> reply_;
};

} // namespace nfsrdma::nfs3
