// The server's end of a loopback connection, driven step by step from the test's own thread.
#pragma once

#include <netinet/tcp.h>
#include <sys/socket.h>

#include "rpc/io/stream.hpp"
#include "tests/unit/support.hpp"

namespace nfsrdma::test {

class ScriptedPeer {
public:
    // Runs the client's loop until a condition holds.
    using Wait = std::function<bool(const std::function<bool()>&)>;

    explicit ScriptedPeer(Wait wait) : wait_(std::move(wait)) {
        bound_ = value_of(io::open_stream_socket(AF_INET, loopback()));
    }

    // Until listen(), the port is ours and refuses connections.
    io::Address address() const { return io::Address::local_end_of(bound_.get()); }
    void listen() { require(::listen(bound_.get(), 8) == 0, "listen"); }

    void accept() {
        socket_ = {};
        const auto accepted = [&] {
            socket_ = io::Descriptor(accept4(bound_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
            return static_cast<bool>(socket_);
        };
        require(wait_(accepted), "accept");
        const int on = 1;
        setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    }
    void close() { socket_ = {}; }

    uint16_t client_port() const {
        io::Address client;
        socklen_t size = client.size();
        require(getpeername(socket_.get(), client.get(), &size) == 0, "getpeername");
        return client.port();
    }

    // Stops early if the client hangs up.
    void write(const Blob& bytes) {
        size_t done = 0;
        const auto written = [&] {
            const ssize_t count = send(socket_.get(), bytes.data() + done, bytes.size() - done, MSG_NOSIGNAL);
            if (count > 0) done += static_cast<size_t>(count);
            return done == bytes.size() || (count < 0 && errno != EAGAIN);
        };
        require(wait_(written), "write");
    }

    Blob read(size_t size) {
        Blob bytes(size);
        size_t done = 0;
        const auto filled = [&] {
            const ssize_t count = recv(socket_.get(), bytes.data() + done, size - done, 0);
            if (count > 0) done += static_cast<size_t>(count);
            return done == size || count == 0 || (count < 0 && errno != EAGAIN);
        };
        require(wait_(filled) && done == size, "read");
        return bytes;
    }

    // What has arrived, which may be nothing. Unset once the client has hung up.
    std::optional<Blob> read_some() {
        Blob bytes(size_t{256} << 10);
        const ssize_t count = recv(socket_.get(), bytes.data(), bytes.size(), 0);
        if (count == 0 || (count < 0 && errno != EAGAIN)) return std::nullopt;
        bytes.resize(static_cast<size_t>(std::max<ssize_t>(count, 0)));
        return bytes;
    }

private:
    static void require(bool holds, const std::string& step) {
        if (!holds) throw std::runtime_error("the scripted peer could not " + step);
    }

    Wait wait_;
    io::Descriptor bound_;
    io::Descriptor socket_;
};

} // namespace nfsrdma::test
