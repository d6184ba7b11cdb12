#include "lib/client/server.hpp"

#include "lib/client/data_server_dialer.hpp"
#include "lib/nfs3/backend.hpp"
#include "lib/pnfs/layouts.hpp"
#include "lib/proto/pathname.hpp"
#include "lib/proto/status.hpp"
#include "rpc/io/offload.hpp"
#include "xprtrdma/transport.hpp"

namespace nfsrdma {
namespace {

constexpr std::chrono::milliseconds patience_at_tcp_port{1500};
// nfs-ganesha crashes if its pad does not fit the 1 MiB buffer in which the data lies.
constexpr size_t largest_padded_read = size_t{512} << 10;

uint32_t minor_of(Version version) {
    return version == Version::v4_2 ? 2 : version == Version::v4_1 ? 1 : 0;
}

bool is_refusal_to_connect(const Error& error) {
    return error.layer() == Layer::transport || error.code() == ECONNREFUSED || error.code() == ECONNRESET;
}

// It says EACCES of a path that does not exist, too.
bool is_refusal_by_mountd(const Error& error) {
    return error.layer() == Layer::mount && error.code() == EACCES;
}

Error with_cause(const Error& refusal, int code) {
    std::string message = refusal.message();
    const std::string given = std::generic_category().message(refusal.code());
    if (const size_t at = message.rfind(given); at != std::string::npos)
        message.replace(at, given.size(), std::generic_category().message(code));
    return {refusal.layer(), code, std::move(message), refusal.status()};
}

Error explain(const Error& error, const Options& options, const io::Address& peer) {
    if (error.layer() == Layer::mount || error.layer() == Layer::system || rpc::lacks_ticket(error))
        return error;
    if (error.code() == EPROTONOSUPPORT && error.layer() != Layer::transport)
        return error.with_remedy("choose another with vers=");
    if (error.layer() == Layer::nfs || error.layer() == Layer::usage) {
        if (error.code() == EREMOTE || is_missing_from_export(error) ||
            error.status() == status_wrong_security)
            return error.prefixed("cannot reach " + options.source());
        const bool refused = error.code() == EPERM || error.code() == EACCES;
        return error.prefixed("cannot reach " + options.source())
            .with_remedy(refused ? "check its permissions; over TCP an export may also demand a reserved "
                                   "source port, or xprtsec="
                                 : "check the path against the server's exports");
    }
    return error.prefixed("no NFS service answers at " + peer.to_string())
        .with_remedy("check the options port and proto");
}

} // namespace

Result<std::vector<io::Address>> resolve_server(const std::string& host, const Options& options) {
    auto addresses = io::Address::resolve(host, options.address_family);
    if (addresses) return addresses;
    return addresses.error()
        .prefixed("cannot resolve '" + host + "'")
        .with_remedy(host == "nfs" ? "a URL starts with nfs://, with two slashes"
                                   : "check the server's name");
}

Server::Server(rpc::Environment& environment, Options asked, rpc::SharedCredential credential)
    : options(std::move(asked)), environment_(environment), credential_(std::move(credential)) {}

Server::~Server() = default;

io::Task<void> Server::attach(nfs4::Referred& referred) {
    const bool may_mean_tcp = !options.names_protocol && options.port == nfs_tcp_port;
    auto connecting = may_mean_tcp ? connect_to_tcp_port() : connect();
    CO_TRY(co_await connecting);
    if (aborted_) co_return *aborted_;
    const auto* over_rdma = dynamic_cast<const rdma::Transport*>(&client().transport());
    if (over_rdma != nullptr && over_rdma->peer_writes_pads())
        options.rsize = std::min(options.rsize, largest_padded_read);
    auth_ = std::make_unique<gss::Auth>(client(),
                                        std::make_shared<gss::TicketStore>(options.kerberos, options.host));
    auto negotiated = co_await negotiate(referred);
    if (negotiated && (*negotiated)->root().attributes.type != FileType::directory) {
        (void)co_await (*negotiated)->unmount();
        negotiated = Error(Layer::usage, ENOTDIR);
    }
    if (!negotiated) (void)co_await leave();
    if (!negotiated && referred.foothold) co_return negotiated.error();
    if (!negotiated) co_return explain(negotiated.error(), options, client().transport().peer());
    backend_ = std::move(*negotiated);
    if (nfs4::MetadataServer* metadata =
            version_ != Version::v3 ? referring().as_metadata_server() : nullptr) {
        dialer_ = std::make_unique<DataServerDialer>(options, *paths_, *auth_);
        layouts_ = std::make_unique<pnfs::Layouts>(client(), options, *metadata, *dialer_);
    }
    co_return {};
}

void Server::abort(const Error& reason) {
    aborted_ = reason;
    if (paths_) client().close(reason);
    if (layouts_) layouts_->abort(reason);
}

// A server may listen for RDMA there too (RFC 8267, section 9). But a URL that was made for TCP is likelier,
// and a TCP server may wait for ever for the rest of what it takes for a long call.
io::Task<void> Server::connect_to_tcp_port() {
    io::Cancellation limit(environment_.loop, environment_.loop.now() + patience_at_tcp_port);
    auto connecting = connect().under(&limit);
    const Result<void> connected = co_await connecting;
    if (connected || (!limit.is_overdue() && !is_refusal_to_connect(connected.error()))) co_return connected;
    co_return Error(Layer::usage, ECONNREFUSED,
                    "cannot connect to " + options.host + " over RDMA on 2049, which is NFS's port for TCP")
        .with_remedy("add proto=tcp, or leave the port out for RDMA's 20049");
}

io::Task<void> Server::connect() {
    if (!options.remote_addresses.empty()) co_return co_await connect_to(options.remote_addresses);
    auto resolving = io::offload<std::vector<io::Address>>(
        environment_.loop, [this] { return resolve_server(options.host, options); });
    CO_ASSIGN(const auto addresses, co_await resolving);
    if (options.uses_every_address) co_return co_await connect_to(addresses);
    Result<void> outcome;
    for (const io::Address& address : addresses) {
        const std::span one(&address, 1);
        const Result<void> connected = co_await connect_to(one);
        if (connected) co_return {};
        if (outcome) outcome = connected;
    }
    co_return outcome;
}

io::Task<void> Server::connect_to(std::span<const io::Address> servers) {
    addresses_ = {{servers.begin(), servers.end()}, environment_.random.next()};
    CO_ASSIGN(paths_, co_await Paths::connect(environment_, options, addresses_));
    co_return {};
}

// Version 4 has a name space of its own, so a path that it lacks may still be a version 3 export.
io::Task<std::unique_ptr<Backend>> Server::negotiate(nfs4::Referred& referred) {
    const Caller caller{credential_.get(), environment_.loop.now() + mount_patience};
    const bool is_pinned = options.flavor_of_export && referred.as == ReferredServer::none;
    const rpc::AuthFlavors allowed =
        is_pinned ? rpc::AuthFlavors{*options.flavor_of_export} : options.flavors;
    gss::Negotiation security(*auth_, environment_, allowed, caller);
    std::optional<Error> unsupported;
    std::optional<Error> path_refused;
    for (const Version version : options.versions) {
        if (path_refused && version != Version::v3) continue;
        // Whether the server speaks this version is asked with no credential.
        auth_->use(rpc::AuthFlavor::none);
        auto mounting = version == Version::v3
                            ? nfs3::mount(environment_, client(), options, caller, security)
                            : nfs4::mount(environment_, client(), options, credential_, minor_of(version),
                                          caller.deadline, &referred, &security);
        auto backend = co_await mounting;
        version_ = version;
        if (backend && path_refused)
            environment_.warn("using NFSv3, since NFSv4 refused the path: " + path_refused->message());
        if (backend) co_return backend;
        const Error& error = backend.error();
        if (path_refused && path_refused->code() == ENOENT && is_missing_from_export(error))
            co_return backend;
        // A MOUNT service that answers also lists the exports.
        if (path_refused)
            co_return is_refusal_by_mountd(error) ? with_cause(error, path_refused->code()) : *path_refused;
        if (error.code() == EPROTONOSUPPORT && error.layer() != Layer::transport) {
            unsupported = error;
        } else if (error.layer() == Layer::nfs &&
                   (error.code() == ENOENT || error.code() == EPERM || error.code() == EACCES) &&
                   error.status() != status_wrong_security) {
            path_refused = error;
        } else {
            co_return backend;
        }
    }
    co_return path_refused ? *path_refused : *unsupported;
}

} // namespace nfsrdma
