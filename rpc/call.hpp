// One remote procedure call, through all its attempts.
#pragma once

#include <functional>

#include "rpc/io/loop.hpp"
#include "rpc/message.hpp"
#include "rpc/seal.hpp"
#include "rpc/stopwatch.hpp"

namespace nfsrdma::rpc {

// On whose behalf work is done, and for how long. Whoever starts the work keeps the credential alive.
struct Caller {
    const Credential* credential = nullptr;
    io::TimePoint deadline = io::never;
    // If set, it is asked before a call that the server has put off is sent again. A no gives EBUSY.
    const std::function<bool()>* may_retry = nullptr;
};

enum class Retry : uint8_t {
    // Running it twice does no harm, or a session's slot prevents that.
    freely,
    // Once it may have run, only the server's duplicate request cache makes a second attempt safe.
    from_same_address,
    // It may run twice, but a late first run could undo what followed. So it keeps to its source
    // address too, unless RetryPolicy::writes_may_move.
    preferably_from_same_address,
    // It makes sense only on the connection for which it was made.
    never,
};

enum class InvalidatedBy : uint8_t { none = 0, server = 1, client = 2, both = 3 };

enum class DataFlow : uint8_t { none, read, write };

// Lasts until the server has answered a call whose caller has left, or its connection has ended.
struct OrphanedRequest {
    std::shared_ptr<void> held;
};

class Exchange;
class Path;
struct TransportQueue;

class CallsByXid;

// It holds an encoder and not bytes, because each attempt may lay the message out differently.
class Call : public io::ListHook<TransportQueue>, public io::ListHook<CallsByXid>, io::NonMovable {
public:
    struct Shape {
        size_t size = 0; // of the message without its payload
        io::Payload payload;
        size_t payload_position = 0;
        bool has_data = false; // as its payload, or inside a body that a seal covers
    };

    Call(const Procedure& called, Retry retry_class, const Caller& on_behalf_of)
        : procedure(called), retry(retry_class), caller(on_behalf_of), user(on_behalf_of.credential) {}

    void encode(xdr::Encoder& encoder) const;
    virtual void encode_arguments(xdr::Encoder& encoder) const = 0;
    Shape measure() const;
    // It may run more than once, each time replacing the results. But a covered body is decrypted in place,
    // and never located. EBADMSG means that the reply is not the server's.
    Result<void> decode(xdr::Decoder& decoder);
    // Where a transport may place the reply's data.
    io::Payload direct_sink() const { return is_covered() ? io::Payload() : sink; }
    // The longest reply, not counting what goes there.
    size_t max_reply() const;
    uint32_t xid() const { return origin.xid; }
    size_t bytes_sent() const { return shape.size + shape.payload.size(); }
    DataFlow data_flow() const {
        return !sink.empty() ? DataFlow::read : shape.has_data ? DataFlow::write : DataFlow::none;
    }
    bool has_device_memory() const { return sink.is_on_device() || shape.payload.is_on_device(); }
    // Whether running late could undo what its caller does next.
    virtual bool modifies() const { return retry == Retry::from_same_address || shape.has_data; }
    // Takes over where a sent call without a payload stands.
    void take_place_of(const Call& call);
    bool is_queued() const { return io::ListHook<TransportQueue>::is_linked(); }
    void dequeue() { io::ListHook<TransportQueue>::unlink(); }

    const Procedure procedure;
    Retry retry;
    const Caller caller;
    // Whom the server sees, which is the caller unless a layer puts another in its place.
    const Credential* user;
    // Where the reply's placed data goes.
    io::Payload sink;

    // Among several paths, it takes this one, trusted or not, and fails with ENOTCONN when that is down.
    Path* only_path = nullptr;
    // The server answers a duplicate from its request cache, or not at all if the first still runs.
    bool is_cached_by_server = false;
    // It may use the credit that is reserved for probes, and goes before calls that wait.
    bool is_probe = false;
    // If set, it is asked before each attempt. False holds the call, with its XID, until
    // Client::reconsider_held_calls(). An error ends it.
    std::function<Result<bool>()> may_be_sent;

    // Set by the client.
    Exchange* exchange = nullptr;
    Path* path = nullptr; // of the latest attempt
    trace::Origin origin;
    Shape shape;
    Stopwatch stopwatch;
    // An attempt ended with its connection. The server may have run that copy, or may yet.
    bool has_lost_copy = false;
    // Set if the call was given up while the server may still be running it.
    std::shared_ptr<OrphanedRequest> orphan;

    // Set by the client's authenticator.
    std::unique_ptr<Seal> seal;   // during an attempt
    uint64_t awaited_context = 0; // the first attempt to make one whose failure is also the call's

    // Set by the transport during an attempt.
    bool sent = false;
    uint64_t transport_mark = 0;
    size_t bytes_received = 0;
    InvalidatedBy invalidated_by = InvalidatedBy::none;

protected:
    ~Call() = default;

private:
    bool is_covered() const { return seal && seal->covers_body(); }
    Result<void> decode_sealed(xdr::Decoder& decoder);
    Result<void> check_decoded(const xdr::Decoder& decoder) const;
    virtual void decode_results(xdr::Decoder& decoder) = 0;
    virtual size_t max_results() const = 0;
};

using CallQueue = io::List<Call, TransportQueue>;

// The calls that one connection has sent and not had answered. XIDs are consecutive, so they spread evenly.
class CallsByXid {
public:
    size_t size() const { return size_; }
    static bool holds(const Call& call) { return call.io::ListHook<CallsByXid>::is_linked(); }

    void insert(Call& call) {
        bucket_of(call.xid()).push_back(call);
        ++size_;
    }
    void erase(Call& call) {
        call.io::ListHook<CallsByXid>::unlink();
        --size_;
    }
    // The two have the same XID.
    void replace(Call& call, Call& stand_in) {
        erase(call);
        insert(stand_in);
    }
    // Null if there is none.
    Call* find(uint32_t xid) {
        for (Call& call : bucket_of(xid)) {
            if (call.xid() == xid) return &call;
        }
        return nullptr;
    }
    // Visits each call once it is out.
    void clear(auto visit) {
        size_ = 0;
        for (Bucket& bucket : buckets_) bucket.clear_and_dispose([&](Call* call) { visit(*call); });
    }

private:
    using Bucket = io::List<Call, CallsByXid>;
    Bucket& bucket_of(uint32_t xid) { return buckets_[xid % buckets_.size()]; }

    std::array<Bucket, 256> buckets_;
    size_t size_ = 0;
};

} // namespace nfsrdma::rpc
