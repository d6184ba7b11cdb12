#include "xprtrdma/verbs/window_trial.hpp"

#include "xprtrdma/send_queue.hpp"

namespace nfsrdma::rdma::verbs {
namespace {

constexpr std::chrono::seconds patience{3};

Error unusable(const std::string& why) {
    return {Layer::transport, EOPNOTSUPP, why};
}

} // namespace

WindowTrial::WindowTrial(io::Loop& loop, Provider& provider, OnEnded on_ended)
    : loop_(loop),
      provider_(provider),
      on_ended_(std::move(on_ended)),
      timer_(loop, io::Callback::to<&WindowTrial::on_timeout>(this)) {}

void WindowTrial::start() {
    if (const Result<void> posted = post(); !posted) return end(posted);
    loop_.add(*this);
    timer_.start_after(patience);
}

void WindowTrial::stop() {
    unlink();
    timer_.stop();
}

Result<void> WindowTrial::post() {
    using enum WorkRequest::Kind;
    TRY_ASSIGN(key_, provider_.create_key());
    TRY(provider_.map(*key_, {memory_.data(), memory_.size()}, key_->access));
    const std::array batch{WorkRequest{register_key, true, WorkId::of_request(register_key, 0), key_},
                           WorkRequest{invalidate_key, true, WorkId::of_request(invalidate_key, 0), key_}};
    if (const Result<void> posted = provider_.post(batch); !posted) return unusable(posted.error().message());
    return {};
}

bool WindowTrial::poll() {
    Completion done;
    if (provider_.poll(std::span(&done, 1)) == 0) return false;
    const bool is_bind = WorkId::kind(done.id) == WorkRequest::Kind::register_key;
    if (WorkId::is_receive(done.id)) {
        if (done.status == Status::success) end(violation("a message before the first call"));
    } else if (done.status == Status::flushed) {
        end(Error(Layer::transport, ECONNRESET, "the connection ended at the first bind"));
    } else if (done.status != Status::success) {
        end(unusable(is_bind ? "a bind failed" : "an invalidation failed"));
    } else if (!is_bind) {
        end(provider_.unmap(*key_));
    }
    return true;
}

// The process may have been stopped meanwhile.
void WindowTrial::on_timeout() {
    while (is_linked() && poll()) {
    }
    if (is_linked()) end(unusable("a bind or an invalidation never completed"));
}

void WindowTrial::end(const Result<void>& outcome) {
    stop();
    on_ended_(outcome);
}

} // namespace nfsrdma::rdma::verbs
