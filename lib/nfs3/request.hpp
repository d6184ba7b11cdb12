// Makes one NFSv3 call.
#pragma once

#include "lib/core/operation_trace.hpp"
#include "lib/core/status.hpp"
#include "lib/nfs3/wire.hpp"
#include "rpc/client.hpp"
#include "rpc/xdr/bound.hpp"

namespace nfsrdma::nfs3 {

template <class Called>
class Request final : public rpc::Call {
public:
    explicit Request(Caller on_behalf_of)
        : Call({program, version, Called::number, Called::name}, Called::retry, on_behalf_of) {
        is_cached_by_server = Called::retry != rpc::Retry::freely;
    }

    io::Task<void> run(rpc::Client& client) {
        return traced(client.environment().tracer, *this, ask(client));
    }

    typename Called::Success& result() { return reply_.success; }

    typename Called::Arguments arguments;
    // How much of a list the arguments allow the reply to hold.
    size_t list_bytes = 0;

private:
    // Asks again for as long as the server says to try later.
    io::Task<void> ask(rpc::Client& client) {
        for (unsigned round = 0;; ++round) {
            CO_TRY(co_await client.call(*this));
            if (reply_.status == 0) co_return {};
            if (reply_.status != status_try_later) co_return nfs_error(reply_.status);
            CO_TRY(co_await client.pause(caller, round));
        }
    }

    void encode_arguments(xdr::Encoder& encoder) const override { encoder(arguments); }
    void decode_results(xdr::Decoder& decoder) override { decoder(reply_); }
    size_t max_results() const override { return xdr::Bound::of<Reply<Called>>() + list_bytes; }

    Reply<Called> reply_;
};

} // namespace nfsrdma::nfs3
