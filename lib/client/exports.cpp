#include "lib/client/exports.hpp"

#include "lib/client/server.hpp"
#include "rpc/io/offload.hpp"

namespace nfsrdma {
namespace {

using Exports = std::vector<rpc::Export>;

Result<Exports> ask_mountd(const Options& options) {
    const std::string& host = options.mount_host.empty() ? options.host : options.mount_host;
    std::vector<io::Address> addresses;
    if (options.mount_host.empty() && !options.remote_addresses.empty()) {
        addresses.push_back(options.remote_addresses.front());
    } else {
        TRY_ASSIGN(addresses, resolve_server(host, options));
    }
    std::optional<Error> first_failure;
    for (const io::Address& address : addresses) {
        Result<Exports> exports =
            rpc::list_exports({address.with_port(options.mount_port), options.mount_over_udp,
                               options.reserved_port, identity_for(options)});
        if (exports) return exports;
        if (!first_failure) first_failure = exports.error();
    }
    return first_failure.value_or(Error(Layer::usage, EHOSTUNREACH));
}

io::Task<void> check_version_4_root(rpc::Environment& environment, Options options) {
    std::erase(options.versions, Version::v3);
    if (options.versions.empty()) co_return Error(Layer::usage, EPROTONOSUPPORT);
    options.path = "/";
    options.rdma.threads = 1;
    const Workers none;
    CO_ASSIGN(const auto mount, co_await Mount::establish(environment, none, std::move(options)));
    co_return co_await mount->unmount();
}

} // namespace

io::Task<Exports> list_exports(rpc::Environment& environment, const Options& options, Mount* mounted) {
    auto asking = io::offload<Exports>(environment.loop, [&] { return ask_mountd(options); });
    const Result<Exports> asked = co_await asking;
    if (asked) co_return asked;
    if (mounted == nullptr) {
        const Result<void> has_root = co_await check_version_4_root(environment, options);
        const io::Cancellation* cancellation = co_await io::CurrentCancellation();
        if (!has_root)
            co_return cancellation != nullptr && cancellation->is_requested() ? cancellation->reason()
                                                                              : asked.error();
    } else if (mounted->superblock().version() == "3") {
        co_return asked.error();
    }
    environment.warn("listing NFSv4's root alone: " + asked.error().message());
    co_return Exports{{.path = "/"}};
}

} // namespace nfsrdma
