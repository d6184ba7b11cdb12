// Keeps the lease alive while the application is idle, and repairs whatever the session says it needs.
#pragma once

#include "lib/nfs4/state.hpp"

namespace nfsrdma::nfs4 {

class StateManager : io::NonMovable {
public:
    StateManager(rpc::Environment& environment, rpc::Client& client, Session& session, State& state)
        : environment_(environment),
          client_(client),
          session_(session),
          state_(state),
          running_(environment.loop),
          stopping_(environment.loop) {}

    void start();
    // Must end before anything that the state manager uses is destroyed.
    io::Task<void> stop();

private:
    io::Task<void> keep();
    io::Task<void> recover();
    io::Task<void> repair();

    rpc::Environment& environment_;
    rpc::Client& client_;
    Session& session_;
    State& state_;
    io::TaskGroup running_;
    io::Condition stopping_;
    bool must_stop_ = false;
    unsigned failures_ = 0; // in a row
};

} // namespace nfsrdma::nfs4
