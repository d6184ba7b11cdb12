#include "tests/simulation/cluster/client.hpp"

#include "lib/nfs3/operations.hpp"
#include "lib/nfs4/backend.hpp"
#include "tests/simulation/storage.hpp"

namespace nfsrdma::simulation::cluster {

Client::Client(HostSetup setup)
    : world(setup.world), options(std::move(setup.options)), time_of_day_(std::move(setup.time_of_day)) {
    std::vector<std::unique_ptr<rpc::Transport>> transports;
    transports.push_back(std::move(setup.transport));
    rpc_ = std::make_unique<rpc::Client>(setup.environment, std::move(transports), options.retry);
}

Client::~Client() = default;

void Client::mount() {
    require(world.finish(rpc_->connect()).has_value(), "a client did not connect");
    require(world.finish(attach()).has_value(), "a client could not mount");
}

io::Task<void> Client::mount_despite_faults() {
    constexpr int most_attempts = 1000;
    bool has_connected = false;
    for (int attempt = 1;; ++attempt) {
        Result<void> outcome;
        if (!has_connected) outcome = co_await rpc_->connect();
        has_connected = outcome.has_value();
        if (outcome) outcome = co_await attach();
        if (outcome || outcome.error().layer() != Layer::transport || attempt == most_attempts)
            co_return outcome;
        co_await Pause(world, 100ms);
    }
}

io::Task<void> Client::attach() {
    rpc::Environment& environment = rpc_->environment();
    if (options.versions.front() == Version::v3) {
        // MOUNT goes over TCP, so the root's handle is simply known.
        auto operations = std::make_unique<nfs3::Operations>(environment, *rpc_, options);
        const FileHandle root = Storage::handle_of(Storage::root);
        const Caller caller{credential.get()};
        CO_TRY(co_await operations->start(caller, options, root, "/"));
        backend_ = std::move(operations);
    } else {
        auto mounting = nfs4::mount(environment, *rpc_, options, credential, 2, io::never);
        CO_ASSIGN(backend_, co_await mounting);
    }
    superblock_ = std::make_unique<vfs::Superblock>(environment, *backend_, options);
    superblock_->time_of_day = time_of_day_;
    co_return {};
}

void Client::cut_off() {
    rpc_->close(Error(Layer::usage, ESHUTDOWN));
}

void Client::unmount() {
    const bool is_cut_off = !rpc_->check_open();
    const Result<void> drained = world.finish(superblock_->drain());
    require(is_cut_off || (drained && superblock_->write_backs.bytes_held() == 0),
            "a client holds data although every file is closed");
    (void)world.finish(backend_->unmount());
    cut_off();
    world.environment.loop.settle();
}

} // namespace nfsrdma::simulation::cluster
