// A nonblocking TCP socket with a buffer in each direction. io::Stream cannot take an accepted one.
#pragma once

#include <functional>
#include <vector>

#include "rpc/io/loop.hpp"
#include "rpc/io/memory.hpp"

namespace nfsrdma::relay {

using Message = std::vector<std::byte>;

// In g++ 12, std::ranges::copy moves constant bytes one at a time.
inline void copy(io::ConstBytes source, std::byte* destination) {
    std::copy(source.begin(), source.end(), destination);
}

class ByteQueue {
public:
    io::Bytes bytes() { return io::Bytes(storage_).subspan(begin_, end_ - begin_); }
    bool empty() const { return begin_ == end_; }
    // Room behind the bytes, which grow() then adds to them.
    io::Bytes room(size_t size);
    void grow(size_t size) { end_ += size; }
    void drop(size_t size);

private:
    Message storage_;
    size_t begin_ = 0;
    size_t end_ = 0;
};

class Socket : io::NonMovable {
public:
    // Gets the unread input and returns how much of it was used. 0 asks for more.
    using Reader = std::function<size_t(io::Bytes)>;

    // `on_lost` is called when the peer or an error ends the connection. Neither may destroy the socket.
    Socket(io::Loop& loop, io::Descriptor socket, Reader reader, std::function<void()> on_lost);

    bool is_open() const { return static_cast<bool>(socket_); }
    // Resets the connection.
    void close();
    // Nothing moves in either direction, as on a link that is down.
    void set_paused(bool paused);
    // Room for bytes that leave at the end of the loop's turn. It is valid until the next call.
    io::Bytes queue(size_t size);

private:
    void on_ready();
    void receive();
    void flush();
    void lose();

    io::Loop& loop_;
    io::Descriptor socket_;
    Reader reader_;
    std::function<void()> on_lost_;
    io::Watch watch_;
    io::Work flush_;
    ByteQueue input_;
    ByteQueue output_;
    bool paused_ = false;
};

} // namespace nfsrdma::relay
