// A nonblocking TCP connection with gathered output, under both the TCP transport and iWARP.
#pragma once

#include <sys/uio.h>

#include <vector>

#include "rpc/io/address.hpp"
#include "rpc/io/loop.hpp"
#include "rpc/io/memory.hpp"

namespace nfsrdma::io {

// Nonblocking, and bound to `source` unless that is empty.
Result<Descriptor> open_stream_socket(int family, const Address& source);

class Stream : NonMovable {
public:
    // Any of these may close the stream, but none may destroy it.
    class Handler {
    public:
        virtual void on_stream_connected() = 0;
        virtual void on_stream_readable() = 0;
        // Output that send() had to leave queued can go on.
        virtual void on_stream_writable() = 0;
        virtual void on_stream_refused(Error error) = 0;

    protected:
        ~Handler() = default;
    };

    Stream(Loop& loop, Handler& handler)
        : handler_(handler), watch_(loop, Callback::to<&Stream::on_ready>(this)) {}
    ~Stream() { close(); }

    Result<void> connect(Descriptor socket, const Address& peer, std::optional<uint8_t> type_of_service = {});
    // Resets the connection, so that nothing queued in the kernel reaches the peer afterwards.
    void close();
    bool is_open() const { return static_cast<bool>(socket_); }
    Address local_address() const { return Address::local_end_of(socket_.get()); }
    size_t segment_size() const;

    // While this is off, only an error or the peer's close is reported as readable.
    void report_arrivals(bool on);
    // 0 when nothing has arrived. The peer's close is an error.
    Result<size_t> receive(std::span<iovec> destination);

    // Zeroed room for bytes that the stream keeps. It is valid until the next call.
    Bytes queue_owned(size_t size);
    // The memory must stay as it is until bytes_sent() has passed it, or the stream is closed.
    void queue_borrowed(ConstBytes bytes);
    // Producers refill only an empty queue, and only up to this, which bounds the memory held.
    bool batch_is_full() const;
    // True once the queue is empty.
    Result<bool> send();
    uint64_t bytes_queued() const { return queued_; }
    uint64_t bytes_sent() const { return sent_; }
    uint64_t bytes_received() const { return received_; }

private:
    struct Piece {
        const std::byte* borrowed; // null: at `offset` in owned_, which may still move
        size_t offset;
        size_t size;
    };

    void on_ready();
    void finish_connecting();
    void consume(size_t count);
    void report_room(bool on);

    Handler& handler_;
    Descriptor socket_;
    Watch watch_;
    bool connecting_ = false;
    uint32_t input_events_ = EPOLLIN;
    uint32_t output_events_ = 0;
    std::vector<std::byte> owned_;
    std::vector<Piece> pieces_;
    std::vector<iovec> vectors_;
    size_t next_piece_ = 0;
    uint64_t queued_ = 0;
    uint64_t sent_ = 0;
    uint64_t received_ = 0;
};

} // namespace nfsrdma::io
