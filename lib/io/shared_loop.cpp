#include "lib/io/shared_loop.hpp"

#include <sys/eventfd.h>

#include "rpc/io/offload.hpp"

namespace nfsrdma {
namespace {

constexpr std::chrono::milliseconds unattended_after{4};

// A callback may service another client.
struct Delivery {
    const SharedLoop* shared_loop;
    io::List<SharedLoop::Operation>& due;
    const Delivery* outer;
};

struct ThreadState {
    // What callbacks submit is posted in one batch when they have all run.
    const Delivery* delivery = nullptr;
    const SharedLoop* batching_for = nullptr;
    size_t batch_depth = 0;
    const SharedLoop* driving = nullptr;
};
thread_local ThreadState this_thread;

class Errand final : public SharedLoop::Operation {
public:
    Errand(SharedLoop& shared_loop, const std::function<Result<void>()>& body)
        : shared_loop_(shared_loop), body_(body) {}

    // Nothing may be thrown into the loop, which another thread may be driving.
    void start() override {
        try {
            result = body_();
        } catch (const std::bad_alloc&) {
            result = Error(Layer::system, ENOMEM);
        }
        shared_loop_.complete(*this);
    }

    Result<void> result;

private:
    SharedLoop& shared_loop_;
    const std::function<Result<void>()>& body_;
};

// Takes a batch to a loop that another thread is driving, which could otherwise send the first before it had
// the rest.
class Handover final : public io::Work {
public:
    explicit Handover(io::List<SharedLoop::Operation>& batch)
        : Work(io::Callback::to<&Handover::start_all>(this)) {
        batch_.swap(batch);
    }

private:
    void start_all() {
        const std::unique_ptr<Handover> owned(this);
        while (!batch_.empty()) io::take_front(batch_).start();
    }

    io::List<SharedLoop::Operation> batch_;
};

} // namespace

SharedLoop::SharedLoop(std::unique_ptr<io::Loop> loop)
    : loop_(std::move(loop)), deadline_timer_(*loop_, io::Callback::to<&SharedLoop::on_deadline>(this)) {}

SharedLoop::~SharedLoop() {
    stop_progress_thread();
    if (this_thread.batching_for == this) this_thread = {.delivery = this_thread.delivery};
}

Result<std::unique_ptr<SharedLoop>> SharedLoop::create() {
    TRY_ASSIGN(auto loop, io::Loop::create());
    return std::unique_ptr<SharedLoop>(new SharedLoop(std::move(loop)));
}

Result<void> SharedLoop::start_progress_thread(const char* thread_name) {
    TRY_ASSIGN(progress_thread_, io::start_thread(thread_name, [this] { make_progress(); }));
    return {};
}

void SharedLoop::stop_progress_thread() {
    if (!progress_thread_.joinable()) return;
    {
        const Lock lock(mutex_);
        progress_thread_must_stop_ = true;
        is_summoned_ = false;
        dismiss_progress_thread();
    }
    progress_thread_wakeup_.notify_one();
    progress_thread_.join();
}

// Watching for idleness costs callers nothing, where telling the progress thread would cost each a system
// call.
void SharedLoop::make_progress() {
    Lock lock(mutex_);
    while (!progress_thread_must_stop_) {
        const uint64_t seen = drives_;
        const bool is_called = progress_thread_wakeup_.wait_for(lock, unattended_after, [this] {
            return progress_thread_must_stop_ || progress_thread_is_awaited();
        });
        if (progress_thread_must_stop_ || owner() != Owner::nobody || (drives_ != seen && !is_called))
            continue;
        post_held();
        set_owner(Owner::progress_thread);
        progress_thread_must_yield_ = false;
        lock.unlock();
        do {
            loop_->turn();
        } while (!progress_thread_must_yield_);
        release(lock);
    }
}

// If this misses a progress thread that is just leaving, the progress thread's own watch brings it back.
void SharedLoop::summon_progress_thread(bool is_summoned) {
    is_summoned_ = is_summoned;
    if (!is_summoned || owner() == Owner::progress_thread) return;
    const Lock lock(mutex_);
    if (progress_thread_is_awaited()) progress_thread_wakeup_.notify_one();
}

void SharedLoop::dismiss_progress_thread() {
    if (owner() == Owner::progress_thread && !is_summoned_ && !progress_thread_must_yield_.exchange(true))
        loop_->wake();
}

// Takes the lock.
void SharedLoop::release(Lock& lock) {
    is_polled_ ? loop_->prepare_to_be_polled() : loop_->settle();
    lock.lock();
    loop_->take_foreign_work();
    set_owner(Owner::nobody);
    if (!waiters_.empty()) waiters_.front().wakeup.notify_one();
}

// With no owner, the lock alone protects the loop.
void SharedLoop::post_held() {
    if (owner() != Owner::nobody && !held_.empty() && &held_.front() != &held_.back()) {
        if (auto* handover = new (std::nothrow) Handover(held_))
            return loop_->post_from_any_thread(*handover);
    }
    while (!held_.empty()) {
        Operation& operation = io::take_front(held_);
        owner() == Owner::nobody ? loop_->post(operation) : loop_->post_from_any_thread(operation);
    }
}

void SharedLoop::wait(Waiter& waiter, Operation* operation, io::TimePoint deadline) {
    Lock lock(mutex_);
    if (waiter.wants_completions && (!completed_.empty() || (operations_ == 0 && deadline == io::never)))
        waiter.done = true;
    waiters_.push_back(waiter);
    if (operation != nullptr) held_.push_back(*operation);
    post_held();
    while (owner() != Owner::nobody && !waiter.done) {
        dismiss_progress_thread();
        if (deadline == io::never) {
            waiter.wakeup.wait(lock);
        } else if (waiter.wakeup.wait_until(lock, deadline) == std::cv_status::timeout) {
            break;
        }
    }
    if (owner() == Owner::nobody && !waiter.done) {
        set_owner(waiter.wants_completions ? Owner::servicer : Owner::caller);
        lock.unlock();
        const SharedLoop* outer = std::exchange(this_thread.driving, this);
        drive(waiter, deadline);
        release(lock);
        this_thread.driving = outer;
        ++drives_;
    }
    waiter.unlink();
    // Its turn to drive may have come just as it was done.
    if (owner() == Owner::nobody && !waiters_.empty()) waiters_.front().wakeup.notify_one();
    if (progress_thread_is_awaited()) progress_thread_wakeup_.notify_one();
}

// Even work that ends at once gives the loop a turn: a run of buffered writes would otherwise keep
// the progress thread away and leave the connection unserved.
void SharedLoop::drive(Waiter& waiter, io::TimePoint deadline) {
    loop_->settle();
    deadline_passed_ = deadline == at_once || (deadline != io::never && deadline <= loop_->now());
    if (waiter.done || deadline_passed_) {
        loop_->turn_without_waiting();
        return;
    }
    if (deadline != io::never) deadline_timer_.start_at(deadline);
    while (!waiter.done && !deadline_passed_) loop_->turn();
    deadline_timer_.stop();
}

void SharedLoop::run(Operation& operation) {
    Waiter waiter;
    operation.waiter_ = &waiter;
    wait(waiter, &operation, io::never);
    operation.waiter_ = nullptr;
}

Result<void> SharedLoop::run(const std::function<Result<void>()>& errand) {
    Errand operation(*this, errand);
    run(operation);
    return std::move(operation.result);
}

void SharedLoop::submit(std::unique_ptr<Operation> operation) {
    const ThreadState& thread = this_thread;
    Lock lock(mutex_);
    ++operations_;
    held_.push_back(*operation.release());
    if (thread.batching_for != this && (thread.delivery == nullptr || thread.delivery->shared_loop != this))
        flush(lock);
}

void SharedLoop::flush(Lock& lock) {
    post_held();
    if (owner() != Owner::nobody) return dismiss_progress_thread();
    set_owner(Owner::caller);
    lock.unlock();
    release(lock);
}

Result<void> SharedLoop::begin_batch() {
    if (this_thread.batch_depth > 0 && this_thread.batching_for != this)
        return Error(Layer::usage, EBUSY, "this thread has a batch open for another client");
    this_thread.batching_for = this;
    ++this_thread.batch_depth;
    return {};
}

Result<void> SharedLoop::end_batch() {
    if (this_thread.batching_for != this)
        return Error(Layer::usage, EINVAL, "this thread has no batch open for the client");
    if (--this_thread.batch_depth > 0) return {};
    this_thread.batching_for = nullptr;
    Lock lock(mutex_);
    if (!held_.empty() && !is_delivering()) flush(lock);
    return {};
}

bool SharedLoop::is_delivering() const {
    for (const Delivery* each = this_thread.delivery; each != nullptr; each = each->outer) {
        if (each->shared_loop == this) return true;
    }
    return false;
}

bool SharedLoop::is_driven_by_this_thread() const {
    return this_thread.driving == this;
}

void SharedLoop::complete(Operation& operation) {
    const Lock lock(mutex_);
    if (operation.waiter_ != nullptr) {
        operation.waiter_->done = true;
        return operation.waiter_->wakeup.notify_one();
    }
    completed_.push_back(operation);
    for (Waiter& waiter : waiters_) {
        if (!waiter.wants_completions) continue;
        waiter.done = true;
        waiter.wakeup.notify_one();
    }
    if (is_polled_ && owner() != Owner::servicer && !std::exchange(signal_is_raised_, true))
        eventfd_write(completion_signal_.get(), 1);
}

// A callback that services again may be waiting for one that is due behind it.
void SharedLoop::take_back_undelivered() {
    for (const Delivery* each = this_thread.delivery; each != nullptr; each = each->outer) {
        if (each->shared_loop != this) continue;
        const Lock lock(mutex_);
        operations_ += each->due.size();
        completed_.splice(completed_.begin(), each->due);
    }
}

size_t SharedLoop::service(io::TimePoint deadline) {
    take_back_undelivered();
    Waiter waiter;
    waiter.wants_completions = true;
    wait(waiter, nullptr, deadline);

    io::List<Operation> due;
    Lock lock(mutex_);
    due.swap(completed_);
    operations_ -= due.size();
    eventfd_t signals = 0;
    if (std::exchange(signal_is_raised_, false)) eventfd_read(completion_signal_.get(), &signals);
    if (due.empty()) return 0;
    lock.unlock();

    const Delivery delivery{this, due, this_thread.delivery};
    this_thread.delivery = &delivery;
    size_t count = 0;
    for (; !due.empty(); ++count) std::unique_ptr<Operation>(&io::take_front(due))->deliver();
    this_thread.delivery = delivery.outer;
    lock.lock();
    if (!held_.empty()) flush(lock);
    return count;
}

// Made on demand: nesting the loop's descriptor in another makes each of its wake-ups dearer.
Result<int> SharedLoop::descriptor() {
    Lock lock(mutex_);
    if (pollable_) return pollable_.get();
    TRY_ASSIGN(io::Descriptor pollable, io::Descriptor::adopt(epoll_create1(EPOLL_CLOEXEC), "epoll_create"));
    signal_is_raised_ = !completed_.empty();
    TRY_ASSIGN(
        completion_signal_,
        io::Descriptor::adopt(eventfd(signal_is_raised_ ? 1 : 0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd"));
    for (const int fd : {loop_->descriptor(), completion_signal_.get()}) {
        epoll_event readable{.events = EPOLLIN, .data = {}};
        if (epoll_ctl(pollable.get(), EPOLL_CTL_ADD, fd, &readable) != 0)
            return Error::from_errno("epoll_ctl");
    }
    pollable_ = std::move(pollable);
    is_polled_ = true;
    flush(lock);
    return pollable_.get();
}

} // namespace nfsrdma
