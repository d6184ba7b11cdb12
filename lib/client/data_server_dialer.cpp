#include "lib/client/data_server_dialer.hpp"

#include "lib/base/host.hpp"

namespace nfsrdma {
namespace {

constexpr size_t most_with_no_limit = 256;
constexpr size_t least_connections = 2;
// A quarter of this is for a connection's messages, which is room for eight small calls.
constexpr size_t lockable_for_each = size_t{256} << 10;
constexpr size_t least_inline_size = 1024;

class DataServerConnection final : public pnfs::Connection {
public:
    // The server must prove that it is the service which was mounted, since a layout gives no name for it.
    DataServerConnection(std::unique_ptr<Paths> paths, const gss::Auth& mounts)
        : paths_(std::move(paths)), auth_(paths_->client(), mounts.tickets()) {
        auth_.use(rpc::is_kerberos(mounts.flavor()) ? mounts.flavor() : rpc::AuthFlavor::sys);
    }

    rpc::Client& client() override { return paths_->client(); }
    io::Task<void> close() override {
        const Result<void> stopped = co_await auth_.stop();
        client().close(Error(Layer::rpc, ESHUTDOWN));
        co_return stopped;
    }

private:
    std::unique_ptr<Paths> paths_;
    gss::Auth auth_;
};

} // namespace

// Even a mount over TCP may meet data servers that have only RDMA.
size_t DataServerDialer::most_connections() const {
    const size_t lockable = base::lockable_bytes().value_or(SIZE_MAX) / options_.rdma.threads;
    return std::clamp(lockable / lockable_for_each, least_connections, most_with_no_limit);
}

Options DataServerDialer::options_for(const pnfs::Endpoint& endpoint, Version version) const {
    Options options = options_;
    options.protocol = endpoint.protocol;
    options.port = endpoint.address.port();
    options.versions = {version};
    options.connections = 1;
    options.retry = pnfs::for_data_server(options.retry);
    std::erase_if(options.local_addresses,
                  [&](const io::Address& local) { return local.family() != endpoint.address.family(); });
    if (most_connections() < most_with_no_limit && options.rdma.chooses_inline_size) {
        options.rdma.inline_size = least_inline_size;
        options.rdma.chooses_inline_size = false;
    }
    return options;
}

io::Task<std::unique_ptr<pnfs::Connection>> DataServerDialer::dial(pnfs::Endpoint endpoint, Version version) {
    const Options options = options_for(endpoint, version);
    const Servers server{{endpoint.address}, mounted_.client().environment().random.next()};
    CO_ASSIGN(auto paths, co_await mounted_.connect_another(options, server, most_connections()));
    co_return std::unique_ptr<pnfs::Connection>(
        std::make_unique<DataServerConnection>(std::move(paths), auth_));
}

} // namespace nfsrdma
