#include "rpc/auth/control.hpp"

#include "rpc/io/errand.hpp"
#include "rpc/xdr/bound.hpp"

namespace nfsrdma::gss {
namespace {

rpc::Procedure control_procedure(const Peer& peer, std::string_view name) {
    return {peer.procedure.program, peer.procedure.version, 0, name};
}

// Linux's server waits at least this long for its Kerberos daemon before it gives up on a call.
constexpr std::chrono::milliseconds servers_least_patience{900};

using SharedBytes = std::shared_ptr<std::vector<std::byte>>;

// The verifier can be checked only once the results have completed the context. A stand-in may get the seal,
// and outlive the call.
class InitSeal final : public rpc::Seal {
public:
    InitSeal(Service service, SharedBytes verifier) : service_(service), verifier_(std::move(verifier)) {}

    void encode(xdr::Encoder& encoder, size_t /*start*/, const rpc::Call& call) const override {
        encode_credential(encoder, Control::init, 0, service_, {});
        encoder(rpc::IgnoredAuth{});
        call.encode_arguments(encoder);
    }
    bool verify(rpc::AuthFlavor /*flavor*/, io::ConstBytes verifier) override {
        verifier_->assign(verifier.begin(), verifier.end());
        return true;
    }

private:
    Service service_;
    SharedBytes verifier_;
};

// A control call's credential is AUTH_NONE's, so the authenticator leaves it to seal itself.
class InitCall final : public rpc::Call {
public:
    InitCall(const Peer& peer, const std::string& token, Service service)
        : Call(control_procedure(peer, "GSS_INIT"), rpc::Retry::never, {&nobody_}), token_{token} {
        only_path = &peer.path;
        seal = std::make_unique<InitSeal>(service, verifier);
    }

    InitResult result;
    const SharedBytes verifier = std::make_shared<std::vector<std::byte>>();

private:
    void encode_arguments(xdr::Encoder& encoder) const override { encoder(token_); }
    void decode_results(xdr::Decoder& decoder) override { decoder(result); }
    size_t max_results() const override { return xdr::Bound::of<InitResult>(); }

    const rpc::Credential nobody_{rpc::AuthFlavor::none, {}};
    xdr::String<UINT32_MAX> token_;
};

} // namespace

io::Task<std::shared_ptr<Context>> create_context(Peer peer, SharedTicket ticket, Service service) {
    using SharedMechanism = std::shared_ptr<Mechanism>;
    io::Loop& loop = peer.client.environment().loop;
    auto initiating = io::run_errand<SharedMechanism>(loop, [ticket]() -> Result<SharedMechanism> {
        TRY_ASSIGN(SharedMechanism mechanism, Mechanism::initiate(*ticket));
        return mechanism;
    });
    CO_ASSIGN(const SharedMechanism mechanism, co_await initiating);

    InitCall init(peer, mechanism->first_token(), service);
    const io::TimePoint sent = loop.now();
    const Result<void> called = co_await peer.client.call(init);
    if (!called && init.has_lost_copy && peer.client.check_open()) {
        const bool was_prompt = loop.now() < sent + servers_least_patience;
        co_return Error(Layer::transport, was_prompt ? ECONNABORTED : ETIME, called.error().message());
    }
    // A server that lacks RPCSEC_GSS denies the call, and so does nfs-ganesha for a bad token.
    if (!called && called.error().layer() == Layer::rpc && called.error().code() == EACCES)
        co_return mechanism->refusal(0);
    CO_TRY(called);
    if (init.result.major_status != 0) co_return mechanism->refusal(init.result.minor_status);

    auto completing = io::run_errand<void>(
        loop, [mechanism, token = init.result.token.value] { return mechanism->complete(token); });
    CO_TRY(co_await completing);
    if (!mechanism->verify_mic(xdr::to_bytes(init.result.window), *init.verifier))
        co_return rpc::ticket_error(EACCES, "the reply to GSS_INIT failed Kerberos's check of its integrity");
    co_return std::make_shared<Context>(loop, mechanism, init.result, service,
                                        loop.now() + ticket->time_left());
}

io::Task<void> destroy_context(Peer peer, std::shared_ptr<Context> context, io::TimePoint deadline) {
    const rpc::Credential nobody(rpc::AuthFlavor::none, {});
    rpc::NullCall destroy(control_procedure(peer, "GSS_DESTROY"), {&nobody, deadline});
    destroy.only_path = &peer.path;
    destroy.seal = context->seal(Control::destroy);
    co_return co_await peer.client.call(destroy);
}

} // namespace nfsrdma::gss
