#include "xprtrdma/send_queue.hpp"

namespace nfsrdma::rdma {

WorkRequest& SendQueue::add(WorkRequest::Kind kind, bool signaled) {
    assert(reserved_ > 0);
    --reserved_;
    ++unsignaled_;
    if (signaled) unsignaled_ = unsignaled_sends_ = 0;
    WorkRequest& request = batch_.emplace_back();
    request.kind = kind;
    request.signaled = signaled;
    request.id = WorkId::of_request(kind, ++added_);
    return request;
}

bool SendQueue::add_send(io::ConstBytes message) {
    const bool signaled = ++unsignaled_sends_ >= sends_per_signal || unsignaled_ + 1 >= depth_ / 2;
    add(WorkRequest::Kind::send, signaled).message = message;
    return signaled;
}

Result<void> SendQueue::flush(Provider& provider) {
    if (batch_.empty()) return {};
    Result<void> posted = provider.post(batch_);
    batch_.clear();
    return posted;
}

} // namespace nfsrdma::rdma
