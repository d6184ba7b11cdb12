#include "tests/simulation/cluster/client.hpp"

#include "lib/nfs3/operations.hpp"
#include "lib/nfs4/backend.hpp"
#include "tests/simulation/storage.hpp"

namespace nfsrdma::simulation::cluster {

Client::Client(HostSetup setup) : world(setup.world), options(std::move(setup.options)) {
    rpc::Environment& environment = setup.environment;
    std::vector<std::unique_ptr<rpc::Transport>> transports;
    transports.push_back(std::move(setup.transport));
    rpc_ = std::make_unique<rpc::Client>(environment, std::move(transports), options.retry);
    require(world.finish(rpc_->connect()).has_value(), "a client did not connect");
    if (options.versions.front() == Version::v3) {
        // MOUNT goes over TCP, so the root's handle is simply known.
        auto operations = std::make_unique<nfs3::Operations>(environment, *rpc_, options);
        const FileHandle root = Storage::handle_of(Storage::root);
        if (world.finish(operations->start({credential.get()}, options, root, "/")))
            backend_ = std::move(operations);
    } else if (auto mounted =
                   world.finish(nfs4::mount(environment, *rpc_, options, credential, 2, io::never))) {
        backend_ = std::move(*mounted);
    }
    require(backend_ != nullptr, "a client could not mount");
    superblock_ = std::make_unique<vfs::Superblock>(environment, *backend_, options);
    superblock_->time_of_day = std::move(setup.time_of_day);
}

Client::~Client() = default;

void Client::unmount() {
    require(world.finish(superblock_->drain()) && superblock_->write_backs.bytes_held() == 0,
            "a client holds data although every file is closed");
    (void)world.finish(backend_->unmount());
    rpc_->close(Error(Layer::usage, ESHUTDOWN));
    world.environment.loop.settle();
}

} // namespace nfsrdma::simulation::cluster
