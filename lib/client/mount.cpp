#include "lib/client/mount.hpp"

#include <fmt/core.h>

#include "lib/io/channel.hpp"
#include "lib/nfs3/backend.hpp"
#include "lib/nfs3/wire.hpp"
#include "lib/nfs4/backend.hpp"
#include "lib/proto/status.hpp"
#include "rpc/io/offload.hpp"
#include "rpc/null_call.hpp"
#include "xprtrdma/transport.hpp"

namespace nfsrdma {
namespace {

// Even a hard mount gives up before it is mounted.
constexpr std::chrono::seconds mount_patience{60};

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
    if (error.layer() == Layer::mount || error.layer() == Layer::system) return error;
    if (error.code() == EPROTONOSUPPORT && error.layer() != Layer::transport)
        return error.with_remedy("choose another with vers=");
    if (error.layer() == Layer::nfs || error.layer() == Layer::usage) {
        if (error.code() == EREMOTE)
            return error.prefixed("cannot reach " + options.source())
                .with_remedy("mount that server instead");
        if (error.status() == status_wrong_security)
            return error.prefixed("cannot reach " + options.source())
                .with_remedy("export it with sec=sys as well");
        const bool refused = error.code() == EPERM || error.code() == EACCES;
        return error.prefixed("cannot reach " + options.source())
            .with_remedy(
                refused
                    ? "check its permissions; an export marked secure needs a reserved source port over TCP"
                    : "check the path against the server's exports");
    }
    return error.prefixed("no NFS service answers at " + peer.to_string())
        .with_remedy("check the options port and proto");
}

} // namespace

rpc::Identity identity_for(const Options& options) {
    rpc::Identity identity = rpc::Identity::of_process();
    if (!options.uid && !options.gid) return identity;
    return {options.uid.value_or(identity.uid), options.gid.value_or(identity.gid), {}};
}

Result<std::vector<io::Address>> resolve_server(const std::string& host, const Options& options) {
    auto addresses = io::Address::resolve(host, options.address_family);
    if (addresses) return addresses;
    return addresses.error().prefixed("cannot resolve '" + host + "'").with_remedy("check the server's name");
}

Mount::Mount(rpc::Environment& environment, Options options)
    : environment_(environment),
      options_(std::move(options)),
      credential_(std::make_shared<rpc::Credential>(options_.flavor, identity_for(options_))) {}

Mount::~Mount() = default;

io::Task<std::unique_ptr<Mount>> Mount::establish(rpc::Environment& environment, const Workers& workers,
                                                  Options options) {
    std::unique_ptr<Mount> mount(new Mount(environment, std::move(options)));
    environment.tracer.set_source(mount->options_.source());
    CO_TRY(co_await mount->connect());
    const Result<void> attached = co_await mount->attach();
    if (!attached) co_return explain(attached.error(), mount->options_, mount->client().transport().peer());
    CO_TRY(co_await mount->start_channels(workers));
    co_return mount;
}

io::Task<void> Mount::connect() {
    if (!options_.remote_addresses.empty()) co_return co_await connect_to(options_.remote_addresses);
    auto resolving = io::offload<std::vector<io::Address>>(
        environment_.loop, [this] { return resolve_server(options_.host, options_); });
    CO_ASSIGN(const auto addresses, co_await resolving);
    if (options_.uses_every_address) co_return co_await connect_to(addresses);
    Result<void> outcome;
    for (const io::Address& address : addresses) {
        const std::span one(&address, 1);
        const Result<void> connected = co_await connect_to(one);
        if (connected) co_return {};
        if (outcome) outcome = connected;
    }
    co_return outcome;
}

io::Task<void> Mount::connect_to(std::span<const io::Address> servers) {
    servers_ = {{servers.begin(), servers.end()}, environment_.random.next()};
    CO_ASSIGN(paths_, co_await Paths::connect(environment_, options_, servers_));
    co_return {};
}

// Version 4 has a name space of its own, so a path that it lacks may still be a version 3 export.
io::Task<std::unique_ptr<Backend>> Mount::negotiate() {
    const Caller caller{credential_.get(), environment_.loop.now() + mount_patience};
    std::optional<Error> unsupported;
    std::optional<Error> path_refused;
    for (const Version version : options_.versions) {
        if (path_refused && version != Version::v3) continue;
        auto mounting = version == Version::v3
                            ? nfs3::mount(environment_, client(), options_, caller)
                            : nfs4::mount(environment_, client(), options_, credential_,
                                          version == Version::v4_2 ? 2 : 1, caller.deadline);
        auto backend = co_await mounting;
        if (backend && path_refused)
            environment_.warn("using NFSv3, since NFSv4 refused the path: " + path_refused->message());
        if (backend) co_return backend;
        const Error& error = backend.error();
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

io::Task<void> Mount::attach() {
    CO_ASSIGN(backend_, co_await negotiate());
    if (backend_->root().attributes.type != FileType::directory) {
        (void)co_await backend_->unmount();
        co_return Error(Layer::usage, ENOTDIR);
    }
    superblock_ = std::make_unique<vfs::Superblock>(environment_, *backend_, options_);
    co_return {};
}

io::Task<void> Mount::start_channels(const Workers& workers) {
    const io::TimePoint deadline = environment_.loop.now() + mount_patience;
    for (const auto& worker : workers) {
        Channel& channel = *channels_.emplace_back(std::make_unique<Channel>(*worker, environment_));
        const Result<void> started = co_await channel.start(*backend_, options_, servers_, deadline);
        if (started) {
            superblock_->engine.add_channel(channel);
            continue;
        }
        const Error failure = started.error().prefixed(
            fmt::format("cannot start thread {} of threads={}", worker->number(), workers.size() + 1));
        if (!options_.mount.chooses_threads) {
            (void)co_await unmount();
            co_return failure;
        }
        environment_.warn(failure.message() + "; the earlier ones carry all data");
        break;
    }
    co_return {};
}

std::string Mount::describe() const {
    const size_t threads = options_.rdma.threads;
    return fmt::format("vers={} {}, rsize={} wsize={}{}", backend_->version(), client().describe(),
                       backend_->limits().max_read, backend_->limits().max_write,
                       threads > 1 ? fmt::format(" threads={}", threads) : "");
}

Options Mount::agreed_options() const {
    Options agreed = options_;
    const std::string version = backend_->version();
    agreed.versions = {version == "3" ? Version::v3 : version == "4.1" ? Version::v4_1 : Version::v4_2};
    agreed.provider = provider() == "verbs" ? ProviderName::verbs : ProviderName::iwarp;
    agreed.connections = client().paths().size();
    agreed.rsize = backend_->limits().max_read;
    agreed.wsize = backend_->limits().max_write;
    return agreed;
}

std::vector<std::string> Mount::addresses() const {
    std::vector<std::string> hosts;
    for (const rpc::Path& path : client().paths()) {
        const std::string host = path.transport().peer().host();
        if (std::ranges::count(hosts, host) == 0) hosts.push_back(host);
    }
    return hosts;
}

std::vector<std::string> Mount::describe_paths() const {
    std::vector<std::string> lines;
    for (const rpc::Path& path : client().paths()) {
        const rpc::Transport& transport = path.transport();
        lines.push_back(path.is_connected()
                            ? fmt::format("up from {}: {}", transport.source().host(), transport.describe())
                            : fmt::format("down to {}: {}", path.peer(), path.last_failure().message()));
    }
    return lines;
}

// On a busy mount the call may wait long for its turn, so the replies to others count too.
io::Task<bool> Mount::server_answers() {
    const auto replies = [this] {
        uint64_t sum = 0;
        for (const rpc::Path& path : client().paths()) sum += path.replies();
        return sum;
    };
    const uint64_t before = replies();
    const rpc::Procedure null{nfs3::program, backend_->version() == "3" ? 3U : 4U, 0, "NULL"};
    // The first may go out on a connection that the server has long forgotten.
    for (int attempt = 0; attempt < 2 && replies() == before; ++attempt) {
        rpc::NullCall ping(null, {credential_.get()});
        (void)co_await client().call(ping);
    }
    co_return replies() != before;
}

void Mount::abort(const Error& reason) {
    for (const auto& channel : channels_) channel->abort(reason);
    client().close(reason);
}

std::string Mount::provider() const {
    const auto* transport = dynamic_cast<const rdma::Transport*>(&client().transport());
    return transport != nullptr ? transport->provider_name() : "";
}

io::Task<void> Mount::release_server() {
    (void)co_await superblock_->drain();
    co_return co_await backend_->unmount();
}

io::Task<void> Mount::unmount() {
    const Result<void> drained = co_await superblock_->drain();
    for (const auto& channel : channels_) (void)co_await channel->stop();
    (void)co_await backend_->unmount();
    abort(Error(Layer::usage, ESHUTDOWN, "the export was unmounted"));
    co_return drained;
}

} // namespace nfsrdma
