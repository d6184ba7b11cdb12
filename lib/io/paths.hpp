// One thread's paths to the server, as the options describe them.
#pragma once

#include "lib/config/options.hpp"
#include "rpc/client.hpp"
#include "xprtrdma/verbs/devices.hpp"

namespace nfsrdma {

struct Servers {
    std::vector<io::Address> addresses;
    // With more addresses than connections, each client starts elsewhere, so that a cluster uses them all.
    // Its threads all start at the same one.
    size_t rotation = 0;
};

// Path N goes from local address N to server N, each list repeating as need be.
class Paths : io::NonMovable {
public:
    // Ends once one of them is up.
    static io::Task<std::unique_ptr<Paths>> connect(rpc::Environment& environment, const Options& options,
                                                    const Servers& servers);
    // To another server. All share the devices, and so pin memory once. No more than `most` such will exist.
    io::Task<std::unique_ptr<Paths>> connect_another(const Options& options, const Servers& servers,
                                                     size_t most);

    rpc::Client& client() const { return *client_; }

private:
    explicit Paths(std::shared_ptr<rdma::verbs::Devices> devices) : devices_(std::move(devices)) {}
    // `sharers` are the connections that have as much locked memory between them as a mount's own.
    Result<void> make_client(const Options& options, const Servers& servers, size_t sharers);

    std::shared_ptr<rdma::verbs::Devices> devices_;
    std::unique_ptr<rpc::Client> client_;
};

} // namespace nfsrdma
