#include "xprtrdma/verbs/dialer.hpp"

#include <sys/eventfd.h>

#include "rpc/io/offload.hpp"

namespace nfsrdma::rdma::verbs {

Result<void> Dialer::start(std::function<int()> connect) {
    refusal_ = std::make_shared<Refusal>();
    TRY_ASSIGN(refusal_->signal, io::Descriptor::adopt(eventfd(0, EFD_CLOEXEC), "eventfd"));
    TRY(watch_.start(refusal_->signal.get(), EPOLLIN));
    auto dial = [connect = std::move(connect), refusal = refusal_,
                 last_job = last_job_.get_future().share()] {
        refusal->code = connect();
        if (refusal->code != 0) eventfd_write(refusal->signal.get(), 1);
        last_job.get()();
    };
    TRY_ASSIGN(thread_, io::start_thread("nfsrdma-dialer", std::move(dial)));
    return {};
}

int Dialer::finish() {
    watch_.stop();
    last_job_.set_value([] {});
    thread_.join();
    return std::exchange(refusal_, nullptr)->code;
}

void Dialer::abandon(std::function<void()> destroy) {
    watch_.stop();
    last_job_.set_value(std::move(destroy));
    thread_.detach();
}

} // namespace nfsrdma::rdma::verbs
