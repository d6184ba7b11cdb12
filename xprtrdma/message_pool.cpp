#include "xprtrdma/message_pool.hpp"

namespace nfsrdma::rdma {

MessagePool::MessagePool(std::unique_ptr<io::Pages> pages, const Sizes& sizes)
    : pages_(std::move(pages)), requests_(sizes.requests), replies_(sizes.replies) {
    io::Bytes memory = pages_->slice().bytes();
    const auto carve = [&](auto& items, size_t size) {
        uint32_t index = 0;
        for (auto& item : items) {
            item.index = index++;
            item.buffer = memory.first(size);
            memory = memory.subspan(size + Sizes::stagger);
            give_back(item);
        }
    };
    carve(requests_, sizes.request_size);
    carve(replies_, sizes.reply_size);
}

Reply& MessagePool::take_reply() {
    --free_reply_count_;
    return io::take_front(free_replies_);
}

void MessagePool::give_back(Reply& reply) {
    ++free_reply_count_;
    free_replies_.push_back(reply);
}

} // namespace nfsrdma::rdma
