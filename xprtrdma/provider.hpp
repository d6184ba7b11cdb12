// The interface to one RDMA connection, in hardware or in software.
#pragma once

#include <unistd.h>

#include <bit>
#include <optional>

#include "rpc/io/address.hpp"
#include "rpc/io/memory.hpp"
#include "xprtrdma/header.hpp"

namespace nfsrdma::rdma {

// In the order of TO_DEVICE and FROM_DEVICE in the key events.
enum class Access : uint8_t { remote_read, remote_write };

// The means to expose one range for one call. Its provider owns it; each mapping gets a new handle.
struct Key : io::ListHook<>, io::NonMovable {
    uint32_t id = 0;
    uint32_t request = 0; // that waits for it, while the provider works aside
    Segment segment{};
    Access access = Access::remote_read;
};

// No peer checks the handle of a zero-length RDMA Write, but some refuse 0.
inline constexpr uint32_t empty_write_handle = 1;

struct WorkRequest {
    enum class Kind : uint8_t { register_key, send, invalidate_key, empty_write };

    Kind kind = Kind::send;
    bool signaled = false;
    uint64_t id = 0;
    Key* key = nullptr;
    io::ConstBytes message;
};

struct ReceiveRequest {
    uint64_t id = 0;
    io::Bytes buffer;
};

// In the order of the names in the completion events.
enum class Status : uint8_t {
    success,
    flushed,
    local_length,
    local_protection,
    bind_failed,
    remote_access,
    remote_operation,
    retries_exceeded,
    receiver_not_ready,
    other,
};

// Work requests complete in the order posted, as do receives, but the two queues are independent.
// An unsignaled request completes only if it fails.
struct Completion {
    uint64_t id = 0;
    Status status = Status::success;
    uint32_t vendor_error = 0;
    uint32_t length = 0;
    std::optional<uint32_t> invalidated;
};

struct QueueDepths {
    size_t send = 0;
    size_t receive = 0;
    size_t connections = 1; // that may want as much of the thread's locked memory

    // An adapter's rings lie in the process's memory, and count as locked. These are mlx5's sizes, the
    // largest known.
    size_t locked_bytes() const {
        const auto page = static_cast<size_t>(getpagesize());
        const auto ring = [page](size_t entries, size_t size) {
            return std::max(std::bit_ceil(entries) * size, page);
        };
        return ring(send, 256) + ring(send + receive + 1, 64) + ring(receive, 16) + 2 * page;
    }
    // Shorter if it must be, but never too short to use.
    QueueDepths within(size_t budget) const {
        QueueDepths depths = *this;
        while (depths.locked_bytes() > budget && depths.send > least.send)
            depths = {std::max(depths.send / 2, least.send),
                      std::max(depths.receive / 2, std::min(receive, least.receive))};
        return depths;
    }
    static const QueueDepths least;
};
inline constexpr QueueDepths QueueDepths::least{32, 4};

struct Capabilities {
    QueueDepths depths; // perhaps less than was asked for
    // Keys are made valid and invalid by work requests, and the server may invalidate them.
    // Otherwise a key is valid from map() until unmap().
    bool fast_registration = false;
    bool is_iwarp = false;
    size_t bounce_below = 0;
    std::string description;
    // How much memory the whole process may pin.
    size_t lockable_bytes = SIZE_MAX;
    // Completions arrive with no help from the loop, so polling for them can pay.
    bool completes_by_itself = false;
    // What the queues themselves take of the lockable memory.
    size_t queue_bytes = 0;
    // map() and unmap() may block, so start_map() and start_unmap() do their work on another thread.
    bool registers_aside = false;
    // The next connection can come from the same port.
    bool keeps_source_port = false;
    // Null if keys can cover a dma-buf, provided that the device takes it.
    const char* why_no_dma_bufs =
        "a dma-buf needs an RDMA device, since in software iWARP the CPU copies every byte";
};

inline Result<void> check_dma_bufs(const Capabilities& capabilities) {
    if (capabilities.why_no_dma_bufs == nullptr) return {};
    return Error(Layer::transport, EOPNOTSUPP, capabilities.why_no_dma_bufs);
}

// After a failure the key is as it was, and map() or unmap() will say why.
struct KeyOutcome {
    Key* key = nullptr;
    bool succeeded = false;
};

class Provider : io::NonMovable {
public:
    // Called from the loop, never from inside a member. A listener may close the provider, but not destroy
    // it.
    class Listener {
    public:
        // The queues exist and capabilities() is known.
        virtual void on_opened() = 0;
        virtual void on_established(io::ConstBytes private_data) = 0;
        // ENODEV on a connection means that its device has gone. ESTALE on an attempt means that another will
        // do.
        virtual void on_failed(const Error& error) = 0;
        // For events and counters.
        virtual uint16_t path_number() const { return 0; }
        virtual std::optional<uint8_t> traffic_class() const { return std::nullopt; }

    protected:
        ~Listener() = default;
    };

    virtual ~Provider() = default;

    // Finds a way to the peer, or fails, now or later, with ENODEV. `source` may be empty.
    virtual Result<void> open(const io::Address& peer, const io::Address& source, QueueDepths wanted,
                              Listener& listener) = 0;
    virtual const Capabilities& capabilities() const = 0;
    // Every message and receive buffer lies in this memory, which outlives close().
    virtual Result<void> register_messages(io::Bytes memory) = 0;
    virtual Result<void> connect(io::ConstBytes private_data) = 0;
    virtual io::Address local_address() const = 0;
    // The last fence: when it returns, neither the device nor the peer can touch any memory, and every key is
    // gone.
    virtual void close() = 0;

    // Whether the device takes it.
    virtual Result<void> try_dma_buf(const io::Slice& /*memory*/) { return {}; }
    virtual Result<Key*> create_key() = 0;
    virtual Result<void> map(Key& key, const io::Slice& memory, Access access) = 0;
    // With fast registration, only for a key that is invalid.
    virtual Result<void> unmap(Key& key) = 0;
    // With Capabilities::registers_aside. Each start has one outcome, which wakes the loop.
    virtual void start_map(Key& /*key*/, const io::Slice& /*memory*/, Access /*access*/) {}
    // After this the memory may be freed. The outcome still comes, and may be a failure.
    virtual void stop_map(Key& /*key*/) {}
    virtual void start_unmap(Key& /*key*/) {}
    virtual std::optional<KeyOutcome> poll_keys() { return std::nullopt; }

    virtual Result<void> post(std::span<const WorkRequest> batch) = 0;
    virtual Result<void> post(std::span<const ReceiveRequest> batch) = 0;
    virtual size_t poll(std::span<Completion> completions) = 0;
    // Makes the next completion wake the loop.
    virtual void arm() = 0;
};

} // namespace nfsrdma::rdma
