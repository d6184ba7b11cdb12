#include "lib/nfs3/nlm_link.hpp"

#include <fstream>

#include "rpc/io/offload.hpp"
#include "rpc/rpcbind.hpp"
#include "rpc/tcp_transport.hpp"

namespace nfsrdma::nfs3::nlm {

// illumos and FreeBSD drop a host's locks when it changes, so it must be the one that the kernel's client
// sends. Any odd number will do for a host with no rpc.statd.
int32_t host_state() {
    static const int32_t state = [] {
        int32_t stored = 1;
        std::ifstream("/var/lib/nfs/state").read(reinterpret_cast<char*>(&stored), sizeof stored);
        return stored | 1;
    }();
    return state;
}

Link::Link(rpc::Environment& environment, const io::Address& server, const Options& options,
           std::function<void()> on_lost)
    : environment_(environment),
      server_(server.with_port(options.nlm_port)),
      reserved_port_(options.reserved_port),
      policy_(options.retry),
      on_lost_(std::move(on_lost)) {
    policy_.role = trace::PathRole::locks;
}

// The port is asked for each time, since a lock manager that has restarted may have another.
io::Task<void> Link::connect(Caller caller) {
    if (is_connected_) co_return {};
    if (client_) client_->on_connection_lost = nullptr;
    io::Address address = server_;
    auto asking = io::offload(environment_.loop, [&]() -> Result<void> {
        constexpr std::chrono::seconds patience{3};
        const auto port = rpc::ask_rpcbind({.address = server_, .identity = caller.credential->identity()},
                                           program, version, patience);
        if (!port) return port.error().prefixed("rpcbind on " + server_.host());
        address = server_.with_port(*port);
        return {};
    });
    if (server_.port() == 0) CO_TRY(co_await asking);
    if (closed_) co_return *closed_;
    auto transport = std::make_unique<rpc::TcpTransport>(environment_, address, reserved_port_);
    transport->bind_to(source_);
    client_ = std::make_unique<rpc::Client>(environment_, std::move(transport), policy_);
    const Result<void> connected = co_await client_->connect();
    if (!connected)
        co_return Error(Layer::transport, connected.error().code())
            .prefixed("cannot connect to " + address.to_string());
    client_->on_connection_lost = [this] {
        is_connected_ = false;
        on_lost_();
    };
    source_ = client_->transport().source().with_port(0);
    is_connected_ = has_ever_connected_ = true;
    co_return {};
}

io::Task<Answer> Link::ask(const Question& question, Caller caller) {
    CO_TRY(co_await connect(caller));
    LockCall request(question, caller);
    CO_TRY(co_await client_->call(request));
    co_return request.answer;
}

void Link::close(const Error& reason) {
    closed_ = reason;
    if (!client_) return;
    client_->on_connection_lost = nullptr;
    client_->close(reason);
}

} // namespace nfsrdma::nfs3::nlm
