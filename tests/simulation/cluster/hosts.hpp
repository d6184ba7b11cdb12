// The real client on a simulated line: as a mount under the model of the kernel, or as the library.
#pragma once

#include "lib/config/options.hpp"
#include "lib/proto/attributes.hpp"
#include "rpc/transport.hpp"
#include "tests/simulation/cluster/thread.hpp"

namespace nfsrdma::simulation::cluster {

struct HostSetup {
    World& world;
    rpc::Environment& environment;
    std::unique_ptr<rpc::Transport> transport;
    Options options; // with one version
    std::function<Time()> time_of_day;
};

class MountHost : public Host {
public:
    // False while a new daemon is taking over.
    virtual bool has_daemon() const = 0;
    // Whether a crash now could make a program's call fail.
    virtual bool has_changes_under_way() const = 0;
    // Kills the daemon, and starts one with this setup.
    virtual void crash(HostSetup successor) = 0;
};

// Only one that `may_crash` keeps a ledger.
std::unique_ptr<MountHost> make_mount(HostSetup setup, bool may_crash);
std::unique_ptr<Host> make_library_client(HostSetup setup);

} // namespace nfsrdma::simulation::cluster
