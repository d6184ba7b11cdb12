// A nonblocking TCP connection with gathered output, under both the TCP transport and iWARP.
#pragma once

#include <sys/uio.h>

#include <vector>

#include "rpc/io/address.hpp"
#include "rpc/io/loop.hpp"
#include "rpc/io/memory.hpp"

namespace nfsrdma::io {

// Lets other sockets that share their port bind to this one's.
void share_port(int socket);
// Nonblocking. Unless `source` is empty, it is bound there and shares its port.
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

    // Stands between the stream's user and the socket, as TLS does. It does no I/O itself.
    class Filter : NonMovable {
    public:
        virtual ~Filter() = default;

        // For bytes from the socket, once decode() has given 0.
        virtual Bytes input_room() = 0;
        virtual void add_input(size_t count) = 0;
        // Whether decode() may have news without more of them.
        virtual bool holds_input() const = 0;
        // 0 if it needs more input. An error is repeated at every later call.
        virtual Result<size_t> decode(Bytes destination) = 0;

        // Only while there is no output. It takes some of the bytes, and says how many.
        virtual Result<size_t> encode(std::span<const iovec> source) = 0;
        virtual ConstBytes output() = 0;
        virtual void drop_output(size_t count) = 0;
        // Puts its last words in the output.
        virtual void end() = 0;
    };

    Stream(Loop& loop, Handler& handler)
        : loop_(loop), handler_(handler), watch_(loop, Callback::to<&Stream::on_ready>(this)) {}
    ~Stream() { close(); }

    Result<void> connect(Descriptor socket, const Address& peer, std::optional<uint8_t> type_of_service = {});
    // Resets the connection, so that nothing queued in the kernel reaches the peer afterwards.
    void close();
    // From here until close(), every byte goes through it. The queue must be empty.
    void install(std::unique_ptr<Filter> filter) { filter_ = std::move(filter); }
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
    // These two count at the socket, beyond any filter.
    uint64_t bytes_written() const { return written_; }
    uint64_t bytes_received() const { return received_; }

private:
    struct Piece {
        const std::byte* borrowed; // null: at `offset` in owned_, which may still move
        size_t offset;
        size_t size;
    };

    void on_ready();
    void finish_connecting();
    void on_input_held() { handler_.on_stream_readable(); }
    Result<size_t> read_socket(std::span<iovec> destination);
    Result<size_t> read_filter(Bytes destination);
    Result<size_t> fill_from_filter(std::span<iovec> destination);
    Result<size_t> write_socket(std::span<iovec> source);
    Result<bool> drain_filter();
    std::span<iovec> gather();
    void consume(size_t count);
    void report_room(bool on);

    Loop& loop_;
    Handler& handler_;
    Descriptor socket_;
    Watch watch_;
    std::unique_ptr<Filter> filter_;
    // The socket does not turn readable for what the filter has read ahead.
    Work input_held_{Callback::to<&Stream::on_input_held>(this)};
    bool socket_is_dry_ = false;
    bool connecting_ = false;
    uint32_t input_events_ = EPOLLIN;
    uint32_t output_events_ = 0;
    std::vector<std::byte> owned_;
    std::vector<Piece> pieces_;
    std::vector<iovec> vectors_;
    size_t next_piece_ = 0;
    uint64_t queued_ = 0;
    uint64_t sent_ = 0;
    uint64_t written_ = 0;
    uint64_t received_ = 0;
};

} // namespace nfsrdma::io
