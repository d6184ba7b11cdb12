// The real client, from the superblock down to rdma::Transport, joined to the simulated server.
#pragma once

#include "lib/nfs3/operations.hpp"
#include "lib/nfs4/backend.hpp"
#include "lib/vfs/operations.hpp"
#include "tests/simulation/nfs3_service.hpp"
#include "tests/simulation/nfs4_service.hpp"
#include "tests/simulation/provider.hpp"
#include "tests/simulation/responder.hpp"
#include "xprtrdma/transport.hpp"

namespace nfsrdma::simulation {

struct Setup {
    bool is_version_4 = false;
    std::vector<Device> devices{1};  // one for each path
    std::optional<size_t> late_path; // refuses connections at first
    ServerSettings server;
    uint32_t slots = 4;
    bool delegates = false;
    // No owner's name is long enough to be in this domain, so none is ever looked up on the host.
    Options options{.path = "/", .domain = std::string(nfs4::max_owner, 'x')};
};

class Stack : io::NonMovable {
public:
    Stack(World& owner, const Setup& chosen)
        : world(owner),
          setup(chosen),
          fabric{owner},
          storage(owner),
          service(make_service()),
          responder(fabric, storage, *service, chosen.server) {
        rdma::Settings settings = setup.options.rdma;
        settings.callback_credits = setup.is_version_4 ? 2 : 0;
        std::vector<std::unique_ptr<rpc::Transport>> transports;
        for (uint32_t route = 0; route < setup.devices.size(); ++route) {
            fabric.routes.push_back({setup.devices[route]});
            if (route == setup.late_path) fabric.routes.back().refuses_until = world.now() + 2s;
            const rdma::ProviderChoice choice{
                "simulated", [this, route] { return std::make_unique<StrictProvider>(fabric, route); }};
            transports.push_back(std::make_unique<rdma::Transport>(
                world.environment, address_of(1 + route, 20049), settings, std::vector{choice}));
        }
        client = std::make_unique<rpc::Client>(world.environment, std::move(transports), setup.options.retry);
        require(world.finish(client->connect()).has_value(), "the client did not connect");
    }

    ~Stack() {
        if (files) (void)world.finish(files->drain());
        if (backend) (void)world.finish(backend->unmount());
        client->close(Error(Layer::usage, ESHUTDOWN));
        world.environment.loop.settle();
        require(fabric.open_links.empty(), "a connection outlived its client");
        world.end();
    }

    Result<void> mount() {
        if (setup.is_version_4) {
            TRY_ASSIGN(backend, world.finish(nfs4::mount(world.environment, *client, setup.options,
                                                         credential, 2, io::never)));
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

    World& world;
    const Setup setup;
    const FileHandle root = Storage::handle_of(Storage::root);
    const rpc::SharedCredential credential =
        std::make_shared<rpc::Credential>(rpc::AuthFlavor::none, rpc::Identity{});
    Fabric fabric;
    Storage storage;
    std::unique_ptr<Service> service;
    Responder responder;
    std::unique_ptr<rpc::Client> client;
    std::unique_ptr<Backend> backend;
    std::unique_ptr<vfs::Superblock> files;

private:
    std::unique_ptr<Service> make_service() {
        if (setup.is_version_4)
            return std::make_unique<Nfs4Service>(world, storage, setup.slots, setup.delegates);
        return std::make_unique<Nfs3Service>(world, storage, setup.options.retry.writes_may_move);
    }
};

} // namespace nfsrdma::simulation
