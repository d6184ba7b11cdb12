#include "lib/client/mount.hpp"

#include <fmt/core.h>

#include "lib/client/itinerary.hpp"
#include "lib/client/namespace.hpp"
#include "lib/io/channel.hpp"
#include "lib/nfs3/wire.hpp"
#include "rpc/null_call.hpp"
#include "xprtrdma/transport.hpp"

namespace nfsrdma {

rpc::Identity identity_for(const Options& options) {
    rpc::Identity identity = rpc::Identity::of_process();
    if (!options.uid && !options.gid) return identity;
    return {options.uid.value_or(identity.uid), options.gid.value_or(identity.gid), {}};
}

Mount::Mount(rpc::Environment& environment, Options options)
    : environment_(environment),
      options_(std::move(options)),
      credential_(std::make_shared<rpc::Credential>(
          options_.is_anonymous() ? rpc::AuthFlavor::none : rpc::AuthFlavor::sys, identity_for(options_))) {}

Mount::~Mount() = default;

io::Task<std::unique_ptr<Mount>> Mount::establish(rpc::Environment& environment, const Workers& workers,
                                                  Options options) {
    std::unique_ptr<Mount> mount(new Mount(environment, std::move(options)));
    environment.tracer.set_source(mount->options_.source());
    CO_TRY(co_await mount->reach_export());
    if (mount->server_->version() != Version::v3)
        mount->namespace_ = std::make_unique<Namespace>(environment, *mount->server_, mount->credential_);
    mount->superblock_ = std::make_unique<vfs::Superblock>(environment, mount->backend(), mount->options_);
    CO_TRY(co_await mount->start_channels(workers));
    co_return mount;
}

// If the source's path crosses a referral, the server that has its end is the one that is mounted.
io::Task<void> Mount::reach_export() {
    Itinerary itinerary;
    bool is_referred = false;
    for (std::optional<Options> next = options_; next; next = itinerary.next()) {
        server_ = std::make_unique<Server>(environment_, *next, credential_);
        nfs4::Referred referred;
        const Result<void> attached = co_await server_->attach(referred);
        is_referred = is_referred || !referred.elsewhere.empty();
        if (attached || !is_referred) co_return attached;
        if (referred.elsewhere.empty()) itinerary.note_failure(attached.error());
        itinerary.add(*next, referred.elsewhere);
    }
    co_return itinerary.failure().prefixed("cannot reach " + options_.source());
}

Backend& Mount::backend() const {
    return namespace_ ? *namespace_ : server_->backend();
}

// Threads that nobody has asked for cost the server nothing until there is work for them.
io::Task<void> Mount::start_channels(const Workers& workers) {
    const io::TimePoint deadline = environment_.loop.now() + mount_patience;
    const Channel::Peer peer{backend(), server_->options, server_->addresses(), server_->auth()};
    for (const auto& worker : workers) {
        Channel& channel = *channels_.emplace_back(std::make_unique<Channel>(*worker, environment_, peer));
        superblock_->engine.add_channel(channel);
        if (options_.mount.chooses_threads) continue;
        const Result<void> started = co_await channel.start(deadline);
        if (started) continue;
        (void)co_await unmount();
        co_return started.error().prefixed(
            fmt::format("cannot start thread {} of threads={}", worker->number(), workers.size() + 1));
    }
    co_return {};
}

std::string Mount::describe() const {
    const size_t threads = options_.rdma.threads;
    const rpc::AuthFlavor flavor = server_->auth().flavor();
    return fmt::format("vers={} {}, rsize={} wsize={}{}{}", backend().version(), client().describe(),
                       backend().limits().max_read, backend().limits().max_write,
                       threads > 1 ? fmt::format(" threads={}", threads) : "",
                       flavor != rpc::AuthFlavor::sys ? " sec=" + rpc::names_of({flavor}) : "");
}

Options Mount::agreed_options() const {
    Options agreed = options_;
    agreed.versions = {server_->version()};
    agreed.flavors = {server_->auth().flavor()};
    agreed.provider = provider() == "verbs" ? ProviderName::verbs : ProviderName::iwarp;
    agreed.connections = client().paths().size();
    agreed.rsize = backend().limits().max_read;
    agreed.wsize = backend().limits().max_write;
    return agreed;
}

// A name may have several addresses, of which only one has this client's state.
Options Mount::options_for_successor() const {
    Options pinned = options_;
    const Options agreed = agreed_options();
    pinned.versions = agreed.versions;
    pinned.provider = agreed.provider;
    if (server_->options.host != options_.host) return pinned;
    pinned.uses_every_address = false;
    pinned.remote_addresses = server_->addresses().addresses;
    const std::vector<std::string> in_use = addresses();
    std::erase_if(pinned.remote_addresses, [&in_use](const io::Address& each) {
        return std::ranges::count(in_use, each.host()) == 0;
    });
    return pinned;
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
    const rpc::Procedure null{nfs3::program, server_->version() == Version::v3 ? 3U : 4U, 0, "NULL"};
    const rpc::Credential nobody(rpc::AuthFlavor::none, {});
    // The first may go out on a connection that the server has long forgotten.
    for (int attempt = 0; attempt < 2 && replies() == before; ++attempt) {
        rpc::NullCall ping(null, {&nobody});
        (void)co_await client().call(ping);
    }
    co_return replies() != before;
}

Result<void> Mount::try_dma_buf(const io::Slice& memory) const {
    TRY(server_->auth().check_device_memory());
    for (const rpc::Path& path : client().paths()) {
        if (path.is_connected()) TRY(path.transport().try_dma_buf(memory));
    }
    return {};
}

void Mount::abort(const Error& reason) {
    for (const auto& channel : channels_) channel->abort(reason);
    if (namespace_) namespace_->abort(reason);
    server_->abort(reason);
}

rpc::Client& Mount::client() const {
    return server_->client();
}

std::string Mount::provider() const {
    const auto* transport = dynamic_cast<const rdma::Transport*>(&client().transport());
    return transport != nullptr ? transport->provider_name() : "";
}

io::Task<void> Mount::release_server() {
    (void)co_await superblock_->drain();
    const Result<void> unmounted = co_await backend().unmount();
    (void)co_await server_->leave();
    co_return unmounted;
}

io::Task<void> Mount::unmount() {
    const Result<void> drained = co_await superblock_->drain();
    for (const auto& channel : channels_) (void)co_await channel->stop();
    (void)co_await backend().unmount();
    (void)co_await server_->leave();
    abort(Error(Layer::usage, ESHUTDOWN, "the export was unmounted"));
    co_return drained;
}

} // namespace nfsrdma
