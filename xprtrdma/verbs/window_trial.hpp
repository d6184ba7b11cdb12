// Binds and invalidates one window on a new connection. Some devices allocate windows that they cannot use.
#pragma once

#include <functional>

#include "rpc/io/loop.hpp"
#include "xprtrdma/provider.hpp"

namespace nfsrdma::rdma::verbs {

// It must outlast the provider's keys. After a failure the connection is of no more use.
class WindowTrial final : io::Poller {
public:
    // EOPNOTSUPP means that the windows are at fault, and ECONNRESET that they may be. It may be called from
    // inside start().
    using OnEnded = std::function<void(const Result<void>&)>;

    WindowTrial(io::Loop& loop, Provider& provider, OnEnded on_ended);

    void start();
    void stop();

private:
    bool poll() override;
    void arm() override { provider_.arm(); }
    Result<void> post();
    void on_timeout();
    void end(const Result<void>& outcome);

    io::Loop& loop_;
    Provider& provider_;
    OnEnded on_ended_;
    io::Timer timer_;
    Key* key_ = nullptr;
    std::array<std::byte, 8> memory_{};
};

} // namespace nfsrdma::rdma::verbs
