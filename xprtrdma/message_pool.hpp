// One connection's request and reply buffers, in one registered block.
#pragma once

#include <vector>

#include "rpc/io/buffer.hpp"
#include "xprtrdma/key_pool.hpp"
#include "xprtrdma/plan.hpp"

namespace nfsrdma::rdma {

struct Reply : io::ListHook<>, io::NonMovable {
    uint32_t index = 0;
    io::Bytes buffer;
};

struct SendOrder;

// One attempt at a call. It is free again once its call has let go and its Send has completed,
// which may come in either order.
struct Request : io::ListHook<>, io::ListHook<SendOrder>, io::NonMovable {
    uint32_t index = 0;
    io::Bytes buffer;

    rpc::Call* call = nullptr;
    Plan plan;
    KeyList outgoing_keys;
    KeyList incoming_keys;
    io::Buffer outgoing_buffer;
    io::Buffer incoming_buffer;
    uint64_t send_sequence = 0;

    // With a provider that registers aside. `call` is null if it has been withdrawn meanwhile.
    bool is_registering = false;
    bool has_failed_key = false;
    size_t keys_awaited = 0;

    // From the reply until the fence.
    Reply* reply = nullptr;
    Result<io::ConstBytes> message;
    size_t placed = 0;
    uint64_t fence_sequence = 0;

    bool send_is_pending() const { return io::ListHook<SendOrder>::is_linked(); }

    template <class Visit>
    void for_each_key(Visit&& visit) {
        for (Key& key : outgoing_keys) visit(key);
        for (Key& key : incoming_keys) visit(key);
    }
};

class MessagePool : io::NonMovable {
public:
    struct Sizes {
        size_t requests;
        size_t request_size;
        size_t replies;
        size_t reply_size;

        // Buffers that began a page apart would compete for the same few lines of the processor's cache.
        static constexpr size_t stagger = 192;

        size_t total() const {
            return requests * (request_size + stagger) + replies * (reply_size + stagger);
        }
    };

    MessagePool(std::unique_ptr<io::Pages> pages, const Sizes& sizes);

    std::span<Request> requests() { return requests_; }
    Reply& reply(size_t index) { return replies_.at(index); }

    bool has_request() const { return !free_requests_.empty(); }
    Request& take_request() { return io::take_front(free_requests_); }
    void give_back(Request& request) { free_requests_.push_front(request); }

    size_t free_replies() const { return free_reply_count_; }
    Reply& take_reply();
    void give_back(Reply& reply);

private:
    std::unique_ptr<io::Pages> pages_;
    std::vector<Request> requests_;
    std::vector<Reply> replies_;
    io::List<Request> free_requests_;
    io::List<Reply> free_replies_;
    size_t free_reply_count_ = 0;
};

} // namespace nfsrdma::rdma
