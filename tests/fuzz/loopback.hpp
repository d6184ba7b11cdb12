// A Stream joined to a listener of this process, for the parsers that read straight from a socket.
#pragma once

#include <netinet/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>

#include "rpc/io/stream.hpp"
#include "tests/fuzz/target.hpp"

namespace nfsrdma::fuzz {

// One connection serves every input, since making one takes longer than most inputs do.
class Loopback final : io::Stream::Handler {
    std::unique_ptr<io::Loop> loop_ = std::move(io::Loop::create().value());

public:
    Loopback() {
        const io::Address any_port = io::Address::resolve("127.0.0.1", AF_INET).value().at(0);
        const io::Descriptor listener = io::open_stream_socket(AF_INET, any_port).value();
        io::Descriptor near = io::open_stream_socket(AF_INET, {}).value();
        near_ = near.get();
        require(listen(listener.get(), 1) == 0 &&
                    stream.connect(std::move(near), io::Address::local_end_of(listener.get())),
                "cannot connect over the loopback interface");
        await(listener.get());
        far_ = io::Descriptor(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
        const int on = 1;
        require(setsockopt(far_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0,
                "cannot accept a connection");
    }

    // Sends the bytes, at most `stride` at a time, and has `read` take each lot. What it leaves is dropped.
    template <class Read>
    Result<void> feed(Bytes bytes, size_t stride, Read read) {
        Result<void> outcome;
        for (Input input(bytes); outcome && !input.empty();) {
            const Bytes lot = input.take(stride);
            require(send(far_.get(), lot.data(), lot.size(), MSG_NOSIGNAL) == std::ssize(lot), "cannot send");
            await(near_);
            for (size_t reads = 0; outcome && unread() > 0; ++reads) {
                require(reads <= lot.size(), "a reader makes no progress");
                outcome = read();
            }
        }
        Blob dropped(unread());
        require(dropped.empty() || recv(near_, dropped.data(), dropped.size(), 0) == std::ssize(dropped),
                "cannot drain");
        return outcome;
    }

    // What the stream has sent since the last call.
    Blob collect() {
        Blob bytes(stream.bytes_written() - std::exchange(collected_, stream.bytes_written()));
        require(
            bytes.empty() || recv(far_.get(), bytes.data(), bytes.size(), MSG_WAITALL) == std::ssize(bytes),
            "cannot receive");
        return bytes;
    }

    io::Stream stream{*loop_, *this};

private:
    // The loop never runs.
    void on_stream_connected() override {}
    void on_stream_readable() override {}
    void on_stream_writable() override {}
    void on_stream_refused(Error /*error*/) override {}

    // libFuzzer's timer interrupts it.
    static void await(int fd) {
        pollfd wanted{fd, POLLIN, 0};
        int ready = -1;
        for (int attempt = 0; attempt < 100 && ready < 0; ++attempt) ready = poll(&wanted, 1, 60'000);
        require(ready == 1, "nothing arrived over the loopback interface");
    }
    size_t unread() const {
        int count = 0;
        ioctl(near_, FIONREAD, &count);
        return static_cast<size_t>(count);
    }

    int near_ = -1;
    io::Descriptor far_;
    uint64_t collected_ = 0;
};

inline Loopback& loopback() {
    static Loopback shared;
    return shared;
}

// From one byte of input. Each lot costs system calls, so there are never very many.
inline size_t stride_from(size_t byte, size_t total) {
    return std::max(byte + 1, total / 48);
}

} // namespace nfsrdma::fuzz
