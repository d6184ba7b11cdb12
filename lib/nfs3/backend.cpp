#include "lib/nfs3/backend.hpp"

#include "lib/nfs3/operations.hpp"
#include "rpc/io/offload.hpp"
#include "rpc/mount_protocol.hpp"
#include "rpc/null_call.hpp"

namespace nfsrdma::nfs3 {
namespace {

Result<rpc::MountedExport> ask_mountd(rpc::SideServer& server, const Options& options,
                                      const std::string& path) {
    if (!options.mount_host.empty()) {
        const auto addresses = io::Address::resolve(options.mount_host, options.address_family);
        if (!addresses) return addresses.error().prefixed("cannot resolve mounthost " + options.mount_host);
        server.address = addresses->front().with_port(options.mount_port);
    }
    return rpc::mount_export(server, path);
}

// AUTH_NONE in the list means that the server takes any flavour, as nobody (RFC 2623, section 2.7).
io::Task<void> choose_flavor(gss::Negotiation& security, rpc::AuthFlavors offered) {
    if (offered.empty() || std::erase(offered, rpc::AuthFlavor::none) > 0)
        std::ranges::copy(security.unprompted(), std::back_inserter(offered));
    return security.choose(std::move(offered), {program, version}, Error(Layer::mount, EACCES));
}

// Starts from `top`, or from the nearest folder above it that the MOUNT service gives, which becomes `top`.
io::Task<std::unique_ptr<Backend>> mount_from(std::string& top, rpc::Environment& environment,
                                              rpc::Client& client, const Options& options, Caller caller,
                                              gss::Negotiation& security) {
    rpc::SideServer server{client.transport().peer().with_port(options.mount_port), options.mount_over_udp,
                           options.reserved_port, caller.credential->identity()};
    auto asking =
        io::offload<rpc::MountedExport>(environment.loop, [&] { return ask_mountd(server, options, top); });
    CO_ASSIGN(const rpc::MountedExport mounted, co_await asking);

    FileHandle exported;
    exported.assign(mounted.handle);
    top = mounted.path;
    auto backend = std::make_unique<Operations>(environment, client, options);
    backend->on_unmount([server, path = mounted.path] { rpc::unmount_export(server, path); });
    Result<void> started = co_await choose_flavor(security, mounted.flavors);
    if (started) started = co_await backend->start(caller, options, exported, top);
    if (started) {
        backend->free_locks_of_dead_clients();
        co_return std::unique_ptr<Backend>(std::move(backend));
    }
    (void)co_await backend->unmount();
    co_return started.error();
}

} // namespace

io::Task<std::unique_ptr<Backend>> mount(rpc::Environment& environment, rpc::Client& client,
                                         const Options& options, Caller caller, gss::Negotiation& security) {
    rpc::NullCall ping({program, version, 0, "NULL"}, caller);
    CO_TRY(co_await client.call(ping));

    std::string top = options.path;
    auto backend = co_await mount_from(top, environment, client, options, caller, security);
    // A link or a .. in the rest of the path leads above `top`, where the export may go on.
    while (!backend && backend.error().code() == EXDEV && top != "/") {
        top.resize(std::max<size_t>(top.rfind('/'), 1));
        auto higher = co_await mount_from(top, environment, client, options, caller, security);
        if (!higher && higher.error().layer() == Layer::mount) break;
        backend = std::move(higher);
    }
    co_return backend;
}

} // namespace nfsrdma::nfs3
