// Makes an iWARP device's connection attempt on a thread of its own.
//
// The kernel lets nobody give such an attempt up: destroying its id or queue pair waits until the device
// does, and on siw so does rdma_connect() itself. With an address that drops packets that takes minutes,
// for which the loop would serve none of the client's other paths.
#pragma once

#include <functional>
#include <future>
#include <thread>

#include "rpc/io/loop.hpp"

namespace nfsrdma::rdma::verbs {

// finish() or abandon() must follow a start() that has succeeded.
class Dialer : io::NonMovable {
public:
    // `on_refused` runs on the loop if the attempt fails with no event from the connection manager.
    Dialer(io::Loop& loop, io::Callback on_refused) : watch_(loop, on_refused) {}

    // `connect` gives 0 or an errno.
    Result<void> start(std::function<int()> connect);
    bool is_dialing() const { return thread_.joinable(); }
    // Once the attempt has an outcome, and so no longer blocks. Gives what `connect` gave.
    int finish();
    // The thread destroys `attempt`, which may wait for the kernel, once `connect` has returned.
    void abandon(std::shared_ptr<void> attempt);

private:
    struct Refusal {
        io::Descriptor signal;
        int code = 0;
    };

    std::shared_ptr<Refusal> refusal_;
    io::Watch watch_;
    std::promise<std::shared_ptr<void>> attempt_;
    std::thread thread_;
};

} // namespace nfsrdma::rdma::verbs
