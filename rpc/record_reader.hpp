// Reassembles RPC records from a TCP stream (RFC 5531, section 11), with large payloads going
// from the socket straight to their destination.
#pragma once

#include "rpc/io/stream.hpp"
#include "rpc/xdr/types.hpp"

namespace nfsrdma::rpc {

inline constexpr uint32_t last_fragment_bit = 0x8000'0000;

class RecordReader {
public:
    // Beyond this, not counting a placed payload, a record is refused.
    static constexpr size_t max_record = size_t{4} << 20;

    struct Destination {
        size_t position; // in the record
        io::Payload memory;
    };

    class Handler {
    public:
        // Given the start of a long record, says where its payload is and where it should go.
        virtual std::optional<Destination> find_payload(io::ConstBytes start) = 0;
        // `message` lacks the `placed` bytes and their pad.
        virtual Result<void> on_record(io::ConstBytes message, size_t placed) = 0;

    protected:
        ~Handler() = default;
    };

    explicit RecordReader(Handler& handler) : handler_(handler), staging_(staging_size) {}

    // Reads a bounded amount.
    Result<void> read_from(io::Stream& stream);
    void reset();
    // Whether the record in progress has put a payload in its destination, or will.
    bool is_placing() const { return record_.placed > 0; }

private:
    static constexpr size_t staging_size = size_t{64} << 10;
    // Holds every header that can precede a payload.
    static constexpr size_t probe_size = 1024;

    struct Record {
        bool probed = false;
        io::Payload unfilled;
        size_t placed = 0;
        size_t pad_left = 0;
    };

    Result<bool> receive(io::Stream& stream);
    Result<void> consume(io::ConstBytes bytes);
    Result<size_t> take_mark(io::ConstBytes bytes);
    Result<size_t> take_body(io::ConstBytes bytes);
    size_t place(io::ConstBytes bytes);
    void probe();
    Result<void> end_fragment();

    Handler& handler_;
    std::vector<std::byte> staging_;
    std::vector<iovec> vectors_;
    std::vector<std::byte> message_;
    Record record_;
    std::array<std::byte, 4> mark_{};
    size_t mark_size_ = 0;
    size_t fragment_left_ = 0;
    bool fragment_is_last_ = false;
};

} // namespace nfsrdma::rpc
