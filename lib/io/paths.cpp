#include "lib/io/paths.hpp"

#include <fmt/core.h>

#include "lib/config/address_list.hpp"
#include "lib/nfs3/wire.hpp"
#include "rpc/tcp_transport.hpp"
#include "xprtrdma/iwarp/provider.hpp"
#include "xprtrdma/transport.hpp"
#include "xprtrdma/verbs/provider.hpp"

namespace nfsrdma {
namespace {

// What Linux's server asks for.
constexpr size_t callback_credits = 2;

std::vector<rdma::ProviderChoice> providers_for(io::Loop& loop, rdma::verbs::Devices& devices,
                                                const Options& options) {
    std::vector<rdma::ProviderChoice> providers;
    if (options.provider != ProviderName::iwarp)
        providers.push_back({"verbs", [&devices] { return rdma::verbs::make_provider(devices); }});
    if (options.provider != ProviderName::verbs) {
        providers.push_back(
            {"iwarp", [&loop, crc = options.crc] { return rdma::iwarp::make_provider(loop, crc); }});
    }
    return providers;
}

// Null without TLS.
std::shared_ptr<tls::Context> tls_context_for(rpc::Environment& environment, const Options& options) {
    if (options.tls.mode == tls::Mode::none) return nullptr;
    tls::Settings settings = options.tls;
    if (settings.server_name.empty()) settings.server_name = options.host;
    const tls::Service service{nfs3::program, options.versions.front() == Version::v3 ? 3U : 4U};
    return std::make_shared<tls::Context>(
        environment.loop, std::move(settings), service,
        [&environment](const std::string& line) { environment.warn(line); });
}

Result<std::vector<std::unique_ptr<rpc::Transport>>> make_transports(rpc::Environment& environment,
                                                                     rdma::verbs::Devices& devices,
                                                                     const Options& options,
                                                                     const Servers& servers, size_t sharers) {
    const std::vector<io::Address>& locals = options.local_addresses;
    const size_t choices = std::max(servers.addresses.size(), locals.size());
    const size_t most = max_connections / options.rdma.threads;
    const size_t count = options.connections.value_or(std::min(choices, most));
    const size_t first = count < choices ? servers.rotation % choices : 0;
    rdma::Settings settings = options.rdma;
    devices.may_use_windows = settings.memory_windows;
    settings.connections = std::max(count, sharers);
    if (options.versions.front() < Version::v4_0 && !options.retry.is_auxiliary())
        settings.callback_credits = callback_credits;

    const auto tls = tls_context_for(environment, options);
    std::vector<std::unique_ptr<rpc::Transport>> transports;
    for (size_t path = first; path < first + count; ++path) {
        const io::Address peer =
            servers.addresses[path % servers.addresses.size()].with_port(options.effective_port());
        const io::Address local = locals.empty() ? io::Address() : locals[path % locals.size()];
        if (local && local.family() != peer.family()) {
            return Error(Layer::usage, EAFNOSUPPORT,
                         fmt::format("{} in localports cannot reach {}; use one version of IP for both",
                                     local.host(), peer.host()));
        }
        if (options.protocol == Protocol::tcp || tls) {
            transports.push_back(std::make_unique<rpc::TcpTransport>(environment, peer, options.reserved_port,
                                                                     options.coalescing, tls));
        } else {
            transports.push_back(std::make_unique<rdma::Transport>(
                environment, peer, settings, providers_for(environment.loop, devices, options)));
        }
        transports.back()->bind_to(local);
        transports.back()->type_of_service = options.type_of_service;
    }
    return transports;
}

} // namespace

io::Task<std::unique_ptr<Paths>> Paths::connect(rpc::Environment& environment, const Options& options,
                                                const Servers& servers) {
    environment.loop.limit_spinning(options.busy_poll);
    std::unique_ptr<Paths> paths(
        new Paths(std::make_shared<rdma::verbs::Devices>(environment, options.rdma.threads)));
    CO_TRY(paths->make_client(options, servers, 1));
    paths->devices_->on_return = [&client = paths->client()] { client.revive_paths(); };
    CO_TRY(co_await paths->client().connect());
    co_return paths;
}

io::Task<std::unique_ptr<Paths>> Paths::connect_another(const Options& options, const Servers& servers,
                                                        size_t most) {
    std::unique_ptr<Paths> paths(new Paths(devices_));
    CO_TRY(paths->make_client(options, servers, most));
    CO_TRY(co_await paths->client().connect());
    co_return paths;
}

Result<void> Paths::make_client(const Options& options, const Servers& servers, size_t sharers) {
    rpc::Environment& environment = devices_->environment;
    TRY_ASSIGN(auto transports, make_transports(environment, *devices_, options, servers, sharers));
    client_ = std::make_unique<rpc::Client>(environment, std::move(transports), options.retry);
    return {};
}

} // namespace nfsrdma
