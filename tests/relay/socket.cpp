#include "tests/relay/socket.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <cstring>

namespace nfsrdma::relay {
namespace {

constexpr size_t receive_size = size_t{256} << 10;

} // namespace

io::Bytes ByteQueue::room(size_t size) {
    // Moving no more than was dropped keeps the cost linear.
    if (storage_.size() - end_ < size && begin_ > 0 && begin_ >= end_ - begin_) {
        std::memmove(storage_.data(), storage_.data() + begin_, end_ - begin_);
        end_ -= std::exchange(begin_, 0);
    }
    if (storage_.size() - end_ < size) storage_.resize(end_ + size);
    return io::Bytes(storage_).subspan(end_, size);
}

void ByteQueue::drop(size_t size) {
    begin_ += size;
    if (empty()) begin_ = end_ = 0;
}

Socket::Socket(io::Loop& loop, io::Descriptor socket, Reader reader, std::function<void()> on_lost)
    : loop_(loop),
      socket_(std::move(socket)),
      reader_(std::move(reader)),
      on_lost_(std::move(on_lost)),
      watch_(loop, io::Callback::to<&Socket::on_ready>(this)),
      flush_(io::Callback::to<&Socket::flush>(this)) {
    const int on = 1;
    const linger reset{.l_onoff = 1, .l_linger = 0};
    setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    setsockopt(socket_.get(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    if (!io::make_nonblocking(socket_.get()) || !watch_.start(socket_.get(), EPOLLIN)) close();
}

void Socket::close() {
    watch_.stop();
    socket_ = io::Descriptor();
}

void Socket::lose() {
    close();
    on_lost_();
}

void Socket::set_paused(bool paused) {
    paused_ = paused;
    watch_.change(paused ? EPOLLRDHUP : EPOLLIN);
    loop_.post_flush(flush_);
}

io::Bytes Socket::queue(size_t size) {
    const io::Bytes room = output_.room(size);
    output_.grow(size);
    loop_.post_flush(flush_);
    return room;
}

void Socket::on_ready() {
    const uint32_t ready = watch_.ready();
    if (paused_) {
        if ((ready & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0) lose();
        return;
    }
    if ((ready & EPOLLOUT) != 0) loop_.post_flush(flush_);
    if ((ready & ~uint32_t{EPOLLOUT}) != 0) receive();
}

void Socket::receive() {
    const io::Bytes room = input_.room(receive_size);
    const ssize_t count = recv(socket_.get(), room.data(), room.size(), 0);
    if (count <= 0) {
        if (count == 0 || (errno != EAGAIN && errno != EINTR)) lose();
        return;
    }
    input_.grow(static_cast<size_t>(count));
    while (is_open() && !input_.empty()) {
        const size_t used = reader_(input_.bytes());
        if (used == 0) break;
        input_.drop(used);
    }
}

void Socket::flush() {
    if (!is_open() || paused_) return;
    if (!output_.empty()) {
        const io::Bytes bytes = output_.bytes();
        const ssize_t count = send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
        if (count < 0 && errno != EAGAIN && errno != EINTR) return lose();
        if (count > 0) output_.drop(static_cast<size_t>(count));
    }
    watch_.change(output_.empty() ? EPOLLIN : EPOLLIN | EPOLLOUT);
}

} // namespace nfsrdma::relay
