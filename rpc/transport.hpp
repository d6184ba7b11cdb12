// The interface that carries single attempts at calls. Retrying is the client's job.
#pragma once

#include "rpc/call.hpp"
#include "rpc/io/address.hpp"

namespace nfsrdma::rpc {

enum class Loss : uint8_t { never_sent, possibly_executed };

// From either of these on, neither the transport nor the server can touch the call's memory.
class CallObserver {
public:
    // The reply is decoded, or the call has failed for good.
    virtual void on_finished(Call& call, Result<void> outcome) = 0;
    virtual void on_lost(Call& call, Loss loss) = 0;

protected:
    ~CallObserver() = default;
};

// One connection at a time, to one address. Observers may be called from inside any member, and
// must not call back in: they queue work instead.
class Transport : io::NonMovable {
public:
    class Observer : public CallObserver {
    public:
        virtual void on_connected() = 0;
        // Ends a connection or an attempt at one, after all its calls have been reported lost.
        // EPROTO means that the server broke the protocol.
        virtual void on_disconnected(const Error& reason) = 0;
        // A call from the server. Gives the reply, or nothing.
        virtual std::vector<std::byte> on_callback(io::ConstBytes message) = 0;

    protected:
        ~Observer() = default;
    };

    virtual ~Transport() = default;

    void observe(Observer& observer, uint16_t path) {
        observer_ = &observer;
        path_ = path;
    }
    // Without this, the system chooses the first connection's source.
    void bind_to(const io::Address& local) { source_ = local; }
    // Before the first connection.
    virtual void reserve_probe_credit() {}

    // Later connections come from the first one's address, where the server's duplicate request
    // cache will look for their calls.
    virtual void connect() = 0;
    // Does nothing without a connection or an attempt at one.
    virtual void disconnect(const Error& reason) = 0;
    // Only while connected. Calls go out in order.
    virtual void submit(Call& call) = 0;
    // Takes back a call that was submitted and is not yet `sent`.
    virtual void withdraw(Call& call) { call.dequeue(); }

    // Puts `stand_in` in the place of a sent call, unless that still needs memory of its caller's.
    virtual bool replace(Call& /*call*/, Call& /*stand_in*/) { return false; }
    // False while a probe would have to wait for the calls before it to be answered.
    virtual bool can_probe() const { return true; }

    // Only while connected. Fails, with the reason, unless calls can carry this memory of a device.
    virtual Result<void> try_dma_buf(const io::Slice& /*memory*/) const { return needs_rdma(); }

    virtual const io::Address& peer() const = 0;
    // As the server's duplicate request cache knows it: over RDMA, with port 0.
    const io::Address& source() const { return source_; }
    // The longest callback, or reply to one, that the connection carries.
    virtual size_t max_callback() const { return 4096; }
    // One line for people, saying what was negotiated.
    virtual std::string describe() const = 0;

    std::optional<uint8_t> type_of_service;

protected:
    static Error needs_rdma() {
        return {Layer::transport, EOPNOTSUPP,
                "a dma-buf needs proto=rdma, since over TCP the CPU copies every byte"};
    }
    Observer& observer() const { return *observer_; }
    uint16_t path() const { return path_; }

private:
    Observer* observer_ = nullptr;
    uint16_t path_ = 0;
    io::Address source_;
};

} // namespace nfsrdma::rpc
