// What a mount and the library have in common: a superblock, and all that is beneath it.
#pragma once

#include "lib/vfs/superblock.hpp"
#include "tests/simulation/cluster/hosts.hpp"

namespace nfsrdma::rpc {
class Client;
} // namespace nfsrdma::rpc

namespace nfsrdma::simulation::cluster {

class Client : io::NonMovable {
public:
    explicit Client(HostSetup setup);
    ~Client();

    // One of these comes first.
    void mount();
    io::Task<void> mount_despite_faults();

    vfs::Superblock& superblock() const { return *superblock_; }
    // The server hears no more of it.
    void cut_off();
    void unmount();

    World& world;
    const Options options;
    const rpc::SharedCredential credential =
        std::make_shared<rpc::Credential>(rpc::AuthFlavor::sys, rpc::Identity{});

private:
    io::Task<void> attach();

    const std::function<Time()> time_of_day_;
    std::unique_ptr<rpc::Client> rpc_;
    std::unique_ptr<Backend> backend_;
    std::unique_ptr<vfs::Superblock> superblock_;
};

} // namespace nfsrdma::simulation::cluster
