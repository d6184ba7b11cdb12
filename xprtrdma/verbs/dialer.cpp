#include "xprtrdma/verbs/dialer.hpp"

#include <sys/eventfd.h>

#include "rpc/io/offload.hpp"

namespace nfsrdma::rdma::verbs {

Result<void> Dialer::start(std::function<int()> connect) {
    refusal_ = std::make_shared<Refusal>();
    TRY_ASSIGN(refusal_->signal, io::Descriptor::adopt(eventfd(0, EFD_CLOEXEC), "eventfd"));
    TRY(watch_.start(refusal_->signal.get(), EPOLLIN));
    auto dial = [connect = std::move(connect), refusal = refusal_,
                 attempt = std::make_shared<std::future<std::shared_ptr<void>>>(attempt_.get_future())] {
        refusal->code = connect();
        if (refusal->code != 0) eventfd_write(refusal->signal.get(), 1);
        attempt->get().reset(); // get() moves them out of the promise
    };
    TRY_ASSIGN(thread_, io::start_thread("nfsrdma-dialer", std::move(dial)));
    return {};
}

int Dialer::finish() {
    watch_.stop();
    attempt_.set_value(nullptr);
    thread_.join();
    return std::exchange(refusal_, nullptr)->code;
}

void Dialer::abandon(std::shared_ptr<void> attempt) {
    watch_.stop();
    attempt_.set_value(std::move(attempt));
    thread_.detach();
}

} // namespace nfsrdma::rdma::verbs
