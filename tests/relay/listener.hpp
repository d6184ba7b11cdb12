// One address of the relay, with the connections that it has accepted.
#pragma once

#include "tests/relay/connection.hpp"

namespace nfsrdma::relay {

class Listener : io::NonMovable {
public:
    Listener(Shared& shared, const io::Address& address)
        : shared_(shared),
          address_(address),
          watch_(shared.loop, io::Callback::to<&Listener::accept>(this)) {}

    std::string host() const { return address_.host(); }
    std::list<Connection>& connections() { return connections_; }

    Result<void> listen();
    // New connections are refused. Those that exist go on.
    void refuse();
    // New connections get as far as TCP's handshake, which is the kernel's.
    void set_silent(bool silent);
    // Not from within the loop's turn, where a connection may be on the stack.
    void reap();

private:
    void accept();

    Shared& shared_;
    io::Address address_;
    io::Descriptor socket_;
    io::Watch watch_;
    bool silent_ = false;
    std::list<Connection> connections_;
};

} // namespace nfsrdma::relay
