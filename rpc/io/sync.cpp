#include "rpc/io/sync.hpp"

namespace nfsrdma::io {

bool Condition::Wait::await_suspend(std::coroutine_handle<> coroutine) {
    park(coroutine);
    condition_.waiters_.push_back(*this);
    if (deadline_ != never) timer_.start_at(deadline_);
    return true;
}

void Condition::Wait::expire() {
    unlink();
    loop_.post(*this);
}

void Condition::notify_all() {
    while (!waiters_.empty()) loop_.post(take_front(waiters_));
}

bool Semaphore::Acquire::await_suspend(std::coroutine_handle<> coroutine) {
    if (!owner_.would_wait(amount_)) {
        owner_.used_ += amount_;
        return false;
    }
    park(coroutine);
    owner_.waiters_.push_back(*this);
    return true;
}

bool Semaphore::Acquire::give_up() {
    if (is_granted_) return false;
    unlink();
    owner_.loop_.post(*this);
    owner_.release(0); // those behind it may fit
    return true;
}

void Semaphore::release(size_t amount) {
    used_ -= amount;
    while (!waiters_.empty() && fits(waiters_.front().amount_)) {
        used_ += waiters_.front().amount_;
        waiters_.front().is_granted_ = true;
        loop_.post(take_front(waiters_));
    }
}

bool TaskGroup::Join::await_suspend(std::coroutine_handle<> coroutine) {
    if (group_.running_ <= leave_running_) return false;
    park(coroutine);
    group_.joiner_ = this;
    return true;
}

void TaskGroup::spawn(Task<void> task) {
    ++running_;
    start(std::move(task), [this](Result<void> result) {
        if (outcome_ && !result) outcome_ = std::move(result);
        --running_;
        if (joiner_ != nullptr && running_ <= joiner_->leave_running_)
            loop_.post(*std::exchange(joiner_, nullptr));
    });
}

} // namespace nfsrdma::io
