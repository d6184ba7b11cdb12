// Reads FPDUs from a byte stream, each payload straight from the socket into its destination.
#pragma once

#include "xprtrdma/iwarp/frame.hpp"

namespace nfsrdma::rdma::iwarp {

class FrameReader {
public:
    class Handler {
    public:
        // Room for exactly the payload. The header's CRC is still unchecked, so nothing else may be done yet.
        virtual Result<io::Bytes> destination_for(const FrameHeader& header) = 0;
        virtual Result<void> on_frame(const FrameHeader& header) = 0;

    protected:
        ~Handler() = default;
    };

    FrameReader(Handler& handler, bool crc) : handler_(handler), crc_(crc) {}

    // Reads a bounded amount.
    Result<void> read_from(io::Stream& stream);
    // The header of a frame whose payload is partly placed.
    const std::optional<FrameHeader>& frame_in_progress() const { return frame_; }
    // As it came, with its length. Empty if there was none, or it was cut short.
    io::ConstBytes latest_header() const { return {latest_header_.data(), latest_header_size_}; }

private:
    Result<bool> receive(io::Stream& stream);
    Result<void> advance();
    Result<void> begin_frame(size_t header_size);
    Result<void> end_frame(const FrameHeader& header);
    io::ConstBytes edge() const { return {edge_.data(), edge_size_}; }
    void drop_from_edge(size_t count);

    Handler& handler_;
    bool crc_;
    std::optional<FrameHeader> frame_;
    io::Bytes payload_;
    size_t placed_ = 0;
    Crc sum_;
    // What lies between two payloads: one frame's trailer and the next one's header.
    std::array<std::byte, 7 + FrameHeader::untagged_size> edge_{};
    size_t edge_size_ = 0;
    std::array<std::byte, FrameHeader::untagged_size> latest_header_{};
    size_t latest_header_size_ = 0;
};

} // namespace nfsrdma::rdma::iwarp
