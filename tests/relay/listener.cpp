#include "tests/relay/listener.hpp"

#include <sys/socket.h>

namespace nfsrdma::relay {

Result<void> Listener::listen() {
    if (socket_) return {};
    TRY_ASSIGN(io::Descriptor socket, io::open_stream_socket(AF_INET, address_));
    if (::listen(socket.get(), SOMAXCONN) != 0) return Error::from_errno("listen");
    TRY(watch_.start(socket.get(), EPOLLIN));
    socket_ = std::move(socket);
    return {};
}

void Listener::refuse() {
    watch_.stop();
    socket_ = io::Descriptor();
}

void Listener::set_silent(bool silent) {
    silent_ = silent;
    for (Connection& connection : connections_) connection.set_silent(silent);
}

void Listener::reap() {
    connections_.remove_if([](const Connection& connection) { return connection.is_finished(); });
}

void Listener::accept() {
    sockaddr_in source{};
    socklen_t size = sizeof source;
    io::Descriptor client(accept4(socket_.get(), reinterpret_cast<sockaddr*>(&source), &size, SOCK_CLOEXEC));
    if (!client) return;
    // On loopback this does not wait.
    io::Descriptor server(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    if (connect(server.get(), shared_.server.get(), shared_.server.size()) != 0) {
        ++shared_.statistics.events["server_lost"];
        return;
    }
    connections_
        .emplace_back(shared_, std::move(client), std::move(server), host(),
                      io::Address(reinterpret_cast<sockaddr*>(&source)))
        .set_silent(silent_);
}

} // namespace nfsrdma::relay
