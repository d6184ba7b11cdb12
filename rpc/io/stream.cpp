#include "rpc/io/stream.hpp"

#include <netinet/tcp.h>
#include <sys/socket.h>

#include <climits>

namespace nfsrdma::io {
namespace {

constexpr size_t batch_bytes = size_t{256} << 10;

void set_option(int socket, int level, int name, int value) {
    setsockopt(socket, level, name, &value, sizeof value);
}

} // namespace

void share_port(int socket) {
    set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
}

Result<Descriptor> open_stream_socket(int family, const Address& source) {
    TRY_ASSIGN(Descriptor fd,
               Descriptor::adopt(socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "socket"));
    set_option(fd.get(), IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(fd.get(), SOL_SOCKET, SO_KEEPALIVE, 1);
    if (source) {
        share_port(fd.get());
        if (bind(fd.get(), source.get(), source.size()) != 0) {
            const int code = errno;
            return Error::from_errno("cannot bind to " + source.to_string(), code);
        }
    }
    return fd;
}

Result<void> Stream::connect(Descriptor socket, const Address& peer, std::optional<uint8_t> type_of_service) {
    close();
    if (type_of_service) {
        set_option(socket.get(), IPPROTO_IP, IP_TOS, *type_of_service);
        if (peer.family() == AF_INET6) set_option(socket.get(), IPPROTO_IPV6, IPV6_TCLASS, *type_of_service);
    }
    // Or the kernel would go on sending a killed process's calls, long after its locks have gone.
    const linger reset{.l_onoff = 1, .l_linger = 0};
    setsockopt(socket.get(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    if (::connect(socket.get(), peer.get(), peer.size()) != 0 && errno != EINPROGRESS) {
        return Error(Layer::system, errno);
    }
    TRY(watch_.start(socket.get(), EPOLLOUT));
    socket_ = std::move(socket);
    connecting_ = true;
    return {};
}

void Stream::close() {
    if (!socket_) return;
    // Behind a backlog, the last words would only help that to reach the peer.
    if (filter_ && output_events_ == 0) {
        filter_->end();
        (void)drain_filter();
    }
    filter_.reset();
    input_held_.unlink();
    socket_is_dry_ = false;
    watch_.stop();
    // Dissolving the association resets it even while a forked child holds the descriptor.
    const sockaddr nobody{.sa_family = AF_UNSPEC, .sa_data = {}};
    (void)::connect(socket_.get(), &nobody, sizeof nobody);
    socket_ = Descriptor();
    owned_.clear();
    pieces_.clear();
    next_piece_ = 0;
    queued_ = sent_ = 0;
}

size_t Stream::segment_size() const {
    int size = 0;
    socklen_t length = sizeof size;
    getsockopt(socket_.get(), IPPROTO_TCP, TCP_MAXSEG, &size, &length);
    return static_cast<size_t>(size);
}

void Stream::on_ready() {
    if (connecting_) {
        finish_connecting();
        return;
    }
    const uint32_t ready = watch_.ready();
    if ((ready & ~uint32_t{EPOLLOUT}) != 0) handler_.on_stream_readable();
    if ((ready & EPOLLOUT) != 0 && is_open() && !connecting_) handler_.on_stream_writable();
}

void Stream::finish_connecting() {
    int code = 0;
    socklen_t length = sizeof code;
    getsockopt(socket_.get(), SOL_SOCKET, SO_ERROR, &code, &length);
    if (code != 0) {
        close();
        handler_.on_stream_refused(Error(Layer::system, code));
        return;
    }
    connecting_ = false;
    input_events_ = EPOLLIN;
    report_room(false);
    handler_.on_stream_connected();
}

void Stream::report_arrivals(bool on) {
    input_events_ = on ? EPOLLIN : EPOLLRDHUP;
    watch_.change(input_events_ | output_events_);
}

void Stream::report_room(bool on) {
    output_events_ = on ? uint32_t{EPOLLOUT} : 0;
    watch_.change(input_events_ | output_events_);
}

Result<size_t> Stream::receive(std::span<iovec> destination) {
    if (!filter_) return read_socket(destination);
    Result<size_t> count = fill_from_filter(destination);
    filter_->holds_input() ? loop_.post(input_held_) : input_held_.unlink();
    return count;
}

// What came before an error is delivered first. The next call meets the error again.
Result<size_t> Stream::fill_from_filter(std::span<iovec> destination) {
    size_t total = 0;
    for (const iovec& vector : destination) {
        for (Bytes room(static_cast<std::byte*>(vector.iov_base), vector.iov_len); !room.empty();) {
            Result<size_t> count = read_filter(room);
            if (count.value_or(0) == 0) return total > 0 ? total : count;
            total += *count;
            room = room.subspan(*count);
        }
    }
    return total;
}

// After a short read the socket is not asked again, since it will report what comes later.
Result<size_t> Stream::read_filter(Bytes destination) {
    TRY_ASSIGN(size_t count, filter_->decode(destination));
    if (count > 0 || std::exchange(socket_is_dry_, false)) return count;
    const Bytes room = filter_->input_room();
    iovec vector{room.data(), room.size()};
    TRY_ASSIGN(const size_t arrived, read_socket({&vector, 1}));
    filter_->add_input(arrived);
    TRY_ASSIGN(count, filter_->decode(destination));
    socket_is_dry_ = count > 0 && arrived < room.size();
    return count;
}

Result<size_t> Stream::read_socket(std::span<iovec> destination) {
    msghdr message{};
    message.msg_iov = destination.data();
    message.msg_iovlen = destination.size();
    const ssize_t count = recvmsg(socket_.get(), &message, 0);
    if (count > 0) {
        received_ += static_cast<size_t>(count);
        return static_cast<size_t>(count);
    }
    if (count == 0) return Error(Layer::transport, ECONNRESET, "the server closed the connection");
    if (errno == EAGAIN || errno == EINTR) return size_t{0};
    return Error(Layer::system, errno);
}

Bytes Stream::queue_owned(size_t size) {
    const size_t offset = owned_.size();
    owned_.resize(offset + size);
    if (!pieces_.empty() && pieces_.back().borrowed == nullptr) {
        pieces_.back().size += size;
    } else {
        pieces_.push_back({nullptr, offset, size});
    }
    queued_ += size;
    return Bytes(owned_).subspan(offset);
}

void Stream::queue_borrowed(ConstBytes bytes) {
    if (bytes.empty()) return;
    pieces_.push_back({bytes.data(), 0, bytes.size()});
    queued_ += bytes.size();
}

bool Stream::batch_is_full() const {
    return queued_ - sent_ >= batch_bytes || pieces_.size() >= IOV_MAX - 4;
}

std::span<iovec> Stream::gather() {
    vectors_.clear();
    for (const Piece& piece : std::span(pieces_).subspan(next_piece_)) {
        const std::byte* base = piece.borrowed != nullptr ? piece.borrowed : owned_.data();
        vectors_.push_back({const_cast<std::byte*>(base + piece.offset), piece.size});
    }
    return std::span(vectors_).first(std::min<size_t>(vectors_.size(), IOV_MAX));
}

// 0 if the socket is full, and it will then report room.
Result<size_t> Stream::write_socket(std::span<iovec> source) {
    msghdr message{};
    message.msg_iov = source.data();
    message.msg_iovlen = source.size();
    const ssize_t count = sendmsg(socket_.get(), &message, MSG_NOSIGNAL);
    if (count > 0) {
        written_ += static_cast<size_t>(count);
        return static_cast<size_t>(count);
    }
    if (count < 0 && errno != EAGAIN && errno != EINTR) return Error(Layer::system, errno);
    report_room(true);
    return size_t{0};
}

Result<bool> Stream::drain_filter() {
    for (ConstBytes output = filter_->output(); !output.empty(); output = filter_->output()) {
        iovec vector{const_cast<std::byte*>(output.data()), output.size()};
        TRY_ASSIGN(const size_t count, write_socket({&vector, 1}));
        if (count == 0) return false;
        filter_->drop_output(count);
    }
    return true;
}

Result<bool> Stream::send() {
    while (sent_ < queued_ || (filter_ && !filter_->output().empty())) {
        if (filter_) {
            TRY_ASSIGN(const bool is_drained, drain_filter());
            if (!is_drained) return false;
            if (sent_ == queued_) break;
        }
        TRY_ASSIGN(const size_t count, filter_ ? filter_->encode(gather()) : write_socket(gather()));
        if (count == 0) return false;
        consume(count);
    }
    owned_.clear();
    pieces_.clear();
    next_piece_ = 0;
    report_room(false);
    return true;
}

void Stream::consume(size_t count) {
    sent_ += count;
    while (count > 0) {
        Piece& piece = pieces_[next_piece_];
        const size_t taken = std::min(count, piece.size);
        piece.offset += taken;
        piece.size -= taken;
        count -= taken;
        if (piece.size == 0) ++next_piece_;
    }
}

} // namespace nfsrdma::io
