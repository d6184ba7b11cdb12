#include "lib/nfs3/backend.hpp"

#include "lib/nfs3/operations.hpp"
#include "rpc/io/offload.hpp"
#include "rpc/mount_protocol.hpp"
#include "rpc/null_call.hpp"

namespace nfsrdma::nfs3 {
namespace {

Result<rpc::MountedExport> ask_mountd(rpc::SideServer& server, const Options& options) {
    if (!options.mount_host.empty()) {
        const auto addresses = io::Address::resolve(options.mount_host, options.address_family);
        if (!addresses) return addresses.error().prefixed("cannot resolve mounthost " + options.mount_host);
        server.address = addresses->front().with_port(options.mount_port);
    }
    return rpc::mount_export(server, options.path);
}

// AUTH_NONE in the list means that the server takes any flavour, as nobody (RFC 2623, section 2.7).
Result<void> check_flavor(const std::vector<rpc::AuthFlavor>& offered, rpc::AuthFlavor ours) {
    const auto usable = [ours](rpc::AuthFlavor flavor) {
        return flavor == ours || flavor == rpc::AuthFlavor::none;
    };
    if (offered.empty() || std::ranges::any_of(offered, usable)) return {};
    const bool offers_sys = std::ranges::count(offered, rpc::AuthFlavor::sys) > 0;
    return Error(Layer::mount, EACCES,
                 offers_sys
                     ? "the export does not allow sec=none; use sec=sys"
                     : "the export demands Kerberos, which is not supported; export it with sec=sys as well");
}

} // namespace

io::Task<std::unique_ptr<Backend>> mount(rpc::Environment& environment, rpc::Client& client,
                                         const Options& options, Caller caller) {
    rpc::NullCall ping({program, version, 0, "NULL"}, caller);
    CO_TRY(co_await client.call(ping));

    rpc::SideServer server{client.transport().peer().with_port(options.mount_port), options.mount_over_udp,
                           options.reserved_port, caller.credential->identity()};
    rpc::MountedExport mounted;
    auto asking = io::offload(environment.loop, [&]() -> Result<void> {
        TRY_ASSIGN(mounted, ask_mountd(server, options));
        return {};
    });
    CO_TRY(co_await asking);

    FileHandle exported;
    exported.assign(mounted.handle);
    const std::string below = "/" + options.path.substr(mounted.path.size());
    auto backend = std::make_unique<Operations>(environment, client, options);
    backend->on_unmount([server, path = mounted.path] { rpc::unmount_export(server, path); });
    Result<void> started = check_flavor(mounted.flavors, options.flavor);
    if (started) started = co_await backend->start(caller, options, exported, below);
    if (started) co_return std::unique_ptr<Backend>(std::move(backend));
    (void)co_await backend->unmount();
    co_return started.error();
}

} // namespace nfsrdma::nfs3
