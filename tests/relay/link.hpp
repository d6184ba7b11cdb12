// The responder's end of an iWARP connection: MPA's handshake, Sends, RDMA Writes and RDMA Reads.
#pragma once

#include <deque>

#include "tests/relay/socket.hpp"
#include "xprtrdma/header.hpp"
#include "xprtrdma/iwarp/frame.hpp"
#include "xprtrdma/private_data.hpp"

namespace nfsrdma::relay {

// Linux's default.
inline constexpr size_t inline_size = 4096;

inline size_t capacity_of(const rdma::Chunk& chunk) {
    size_t total = 0;
    for (const rdma::Segment& segment : chunk.segments()) total += segment.length;
    return total;
}

class Link : io::NonMovable {
public:
    class Handler {
    public:
        virtual void on_send(io::ConstBytes message) = 0;
        // The Read that was given this tag has all its bytes.
        virtual void on_read(uint64_t tag) = 0;
        // Says who ended it, as a word for the statistics.
        virtual void on_link_lost(const char* why) = 0;

    protected:
        ~Handler() = default;
    };

    Link(io::Loop& loop, io::Descriptor socket, Handler& handler, bool sends_private_data);

    Socket& socket() { return socket_; }
    const rdma::PrivateData& peer() const { return peer_; }

    void send(io::ConstBytes message, std::optional<uint32_t> invalidate = {});
    void write(uint32_t handle, uint64_t offset, io::ConstBytes data);
    // The destination must last until on_read(), or until the link is closed.
    void read(const rdma::Segment& source, std::byte* destination, uint64_t tag);
    // Flips a bit of the next frame's payload, after its CRC has been computed.
    void damage_next_frame() { damage_ = true; }

private:
    using FrameHeader = rdma::iwarp::FrameHeader;
    struct Read {
        rdma::Segment source{};
        std::byte* destination;
        uint64_t tag;
        size_t received = 0;
    };

    size_t take_handshake(io::ConstBytes input);
    size_t take_frame(io::ConstBytes input);
    void on_frame(const FrameHeader& header, io::ConstBytes payload);
    void on_read_response(const FrameHeader& header, io::ConstBytes payload);
    void request_reads();
    void queue_message(FrameHeader header, io::ConstBytes message);
    void queue_frame(FrameHeader header, io::ConstBytes payload);
    size_t fail(const char* why);

    Handler& handler_;
    bool sends_private_data_;
    Socket socket_;
    rdma::PrivateData peer_;
    bool established_ = false;
    bool is_client_ready_ = false;
    bool crc_ = false;
    bool damage_ = false;
    Message incoming_;
    uint32_t next_received_ = 1;
    uint32_t next_send_ = 1;
    uint32_t next_read_ = 1;
    std::deque<Read> reads_;
    size_t reads_requested_ = 0;
    size_t read_depth_ = 0;
};

} // namespace nfsrdma::relay
