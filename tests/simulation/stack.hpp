// The real client, from the superblock down to rdma::Transport, joined to the simulated server.
#pragma once

#include "lib/nfs3/operations.hpp"
#include "lib/nfs4/backend.hpp"
#include "lib/pnfs/layouts.hpp"
#include "lib/vfs/operations.hpp"
#include "tests/simulation/pnfs/layout_service.hpp"

namespace nfsrdma::simulation {

struct Setup {
    bool is_version_4 = false;
    std::vector<Device> devices{1};  // one for each path
    std::optional<size_t> late_path; // refuses connections at first
    ServerSettings server;
    uint32_t slots = 4;
    bool delegates = false;
    std::optional<Striping> striping; // with it, the server is a metadata server
    // No owner's name is long enough to be in this domain, so none is ever looked up on the host.
    Options options{.path = "/", .domain = std::string(nfs4::max_owner, 'x')};
};

class Stack : io::NonMovable {
public:
    Stack(World& owner, const Setup& chosen)
        : world(owner),
          setup(chosen),
          fabric{owner},
          owned_storage(make_storage()),
          service(make_service()),
          responder(fabric, storage, *service, chosen.server) {
        rdma::Settings settings = setup.options.rdma;
        settings.callback_credits = setup.is_version_4 ? 2 : 0;
        std::vector<std::unique_ptr<rpc::Transport>> transports;
        for (uint32_t route = 0; route < setup.devices.size(); ++route) {
            fabric.routes.push_back({setup.devices[route]});
            if (route == setup.late_path) fabric.routes.back().refuses_until = world.now() + 2s;
            transports.push_back(make_transport(fabric, route, address_of(1 + route, 20049), settings));
        }
        if (setup.striping) add_layouts(static_cast<StripedStorage&>(storage));
        client = std::make_unique<rpc::Client>(world.environment, std::move(transports), setup.options.retry);
        require(world.finish(client->connect()).has_value(), "the client did not connect");
    }

    ~Stack() {
        if (files) (void)world.finish(files->drain());
        if (backend) (void)world.finish(backend->unmount());
        client->close(Error(Layer::usage, ESHUTDOWN));
        world.environment.loop.settle();
        for (const Host& host : hosts)
            require(host.fabric.open_links.empty(), "a connection outlived its client");
        world.end();
    }

    Result<void> mount() {
        if (setup.is_version_4) {
            TRY_ASSIGN(backend, world.finish(nfs4::mount(world.environment, *client, setup.options,
                                                         credential, 2, io::never)));
            nfs4::MetadataServer* metadata =
                static_cast<nfs4::ReferringBackend&>(*backend).as_metadata_server();
            if (metadata != nullptr && dialer_) layouts_.emplace(*client, setup.options, *metadata, *dialer_);
        } else {
            // MOUNT goes over TCP, so the root's handle is simply known.
            auto made = std::make_unique<nfs3::Operations>(world.environment, *client, setup.options);
            nfs3::Operations& operations = *made;
            backend = std::move(made);
            TRY(world.finish(operations.start(caller(), setup.options, root, "/")));
        }
        files = std::make_unique<vfs::Superblock>(world.environment, *backend, setup.options);
        return {};
    }

    Caller caller() const { return {credential.get()}; }
    bool exposes(io::ConstBytes memory) const {
        return std::ranges::any_of(hosts, [memory](const Host& host) { return host.fabric.exposes(memory); });
    }

    World& world;
    const Setup setup;
    const FileHandle root = Storage::handle_of(Storage::root);
    const rpc::SharedCredential credential =
        std::make_shared<rpc::Credential>(rpc::AuthFlavor::none, rpc::Identity{});
    Fabric fabric;
    const std::unique_ptr<Storage> owned_storage;
    Storage& storage = *owned_storage;
    std::unique_ptr<Service> service;
    Responder responder;
    std::vector<Host> hosts{{fabric, storage, *service}}; // and then any data servers
    std::optional<LayoutService> layout_service;
    std::unique_ptr<rpc::Client> client;
    std::unique_ptr<Backend> backend;
    std::unique_ptr<vfs::Superblock> files;

private:
    std::unique_ptr<Storage> make_storage() {
        if (!setup.striping) return std::make_unique<Storage>(world);
        return std::make_unique<StripedStorage>(world, *setup.striping, setup.devices.front(), setup.server);
    }

    void add_layouts(StripedStorage& striped) {
        for (DataServer& server : striped.servers)
            hosts.push_back({server.fabric, server.storage, *server.service});
        layout_service.emplace(fabric, striped, static_cast<Nfs4Service&>(*service), responder,
                               *setup.striping);
        dialer_.emplace(striped.servers, setup.options, setup.striping->most_connections);
    }

    std::unique_ptr<Service> make_service() {
        if (setup.is_version_4)
            return std::make_unique<Nfs4Service>(world, storage, setup.slots, setup.delegates);
        return std::make_unique<Nfs3Service>(world, storage, setup.options.retry.writes_may_move);
    }

    std::optional<Dialer> dialer_;
    std::optional<pnfs::Layouts> layouts_;
};

} // namespace nfsrdma::simulation
