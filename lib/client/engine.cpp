#include "lib/client/engine.hpp"

#include <sys/eventfd.h>

#include "rpc/io/offload.hpp"

namespace nfsrdma {
namespace {

constexpr std::chrono::milliseconds unattended_after{4};

// A callback may service another client.
struct Delivery {
    const Engine* engine;
    io::List<Engine::Operation>& due;
    const Delivery* outer;
};

struct ThreadState {
    // What callbacks submit is posted in one batch when they have all run.
    const Delivery* delivery = nullptr;
    const Engine* batching_for = nullptr;
    size_t batch_depth = 0;
    const Engine* driving = nullptr;
};
thread_local ThreadState this_thread;

class Errand final : public Engine::Operation {
public:
    Errand(Engine& engine, const std::function<Result<void>()>& body) : engine_(engine), body_(body) {}

    // Nothing may be thrown into the loop, which another thread may be driving.
    void start() override {
        try {
            result = body_();
        } catch (const std::bad_alloc&) {
            result = Error(Layer::system, ENOMEM);
        }
        engine_.complete(*this);
    }

    Result<void> result;

private:
    Engine& engine_;
    const std::function<Result<void>()>& body_;
};

} // namespace

Engine::Engine(std::unique_ptr<io::Loop> loop)
    : loop_(std::move(loop)), deadline_timer_(*loop_, io::Callback::to<&Engine::on_deadline>(this)) {}

Engine::~Engine() {
    stop_keeper();
    if (this_thread.batching_for == this) this_thread = {.delivery = this_thread.delivery};
}

Result<std::unique_ptr<Engine>> Engine::create() {
    TRY_ASSIGN(auto loop, io::Loop::create());
    return std::unique_ptr<Engine>(new Engine(std::move(loop)));
}

Result<void> Engine::start_keeper(const char* thread_name) {
    TRY_ASSIGN(keeper_, io::start_thread(thread_name, [this] { keep(); }));
    return {};
}

void Engine::stop_keeper() {
    if (!keeper_.joinable()) return;
    {
        const Lock lock(mutex_);
        keeper_must_stop_ = true;
        is_summoned_ = false;
        dismiss_keeper();
    }
    keeper_wakeup_.notify_one();
    keeper_.join();
}

// Watching for idleness costs callers nothing, where telling the keeper would cost each a system call.
void Engine::keep() {
    Lock lock(mutex_);
    while (!keeper_must_stop_) {
        const uint64_t seen = drives_;
        const bool is_called = keeper_wakeup_.wait_for(
            lock, unattended_after, [this] { return keeper_must_stop_ || keeper_is_awaited(); });
        if (keeper_must_stop_ || owner() != Owner::nobody || (drives_ != seen && !is_called)) continue;
        post_held();
        set_owner(Owner::keeper);
        keeper_must_yield_ = false;
        lock.unlock();
        do {
            loop_->turn();
        } while (!keeper_must_yield_);
        release(lock);
    }
}

// If this misses a keeper that is just leaving, the keeper's own watch brings it back.
void Engine::summon_keeper(bool is_summoned) {
    is_summoned_ = is_summoned;
    if (!is_summoned || owner() == Owner::keeper) return;
    const Lock lock(mutex_);
    if (keeper_is_awaited()) keeper_wakeup_.notify_one();
}

void Engine::dismiss_keeper() {
    if (owner() == Owner::keeper && !is_summoned_ && !keeper_must_yield_.exchange(true)) loop_->wake();
}

// Takes the lock.
void Engine::release(Lock& lock) {
    is_polled_ ? loop_->prepare_to_be_polled() : loop_->settle();
    lock.lock();
    loop_->take_foreign_work();
    set_owner(Owner::nobody);
    if (!waiters_.empty()) waiters_.front().wakeup.notify_one();
}

// With no owner, the lock alone protects the loop.
void Engine::post_held() {
    while (!held_.empty()) {
        Operation& operation = io::take_front(held_);
        owner() == Owner::nobody ? loop_->post(operation) : loop_->post_from_any_thread(operation);
    }
}

void Engine::wait(Waiter& waiter, Operation* operation, io::TimePoint deadline) {
    Lock lock(mutex_);
    if (waiter.wants_completions && (!completed_.empty() || (operations_ == 0 && deadline == io::never)))
        waiter.done = true;
    waiters_.push_back(waiter);
    if (operation != nullptr) held_.push_back(*operation);
    post_held();
    while (owner() != Owner::nobody && !waiter.done) {
        dismiss_keeper();
        if (deadline == io::never) {
            waiter.wakeup.wait(lock);
        } else if (waiter.wakeup.wait_until(lock, deadline) == std::cv_status::timeout) {
            break;
        }
    }
    if (owner() == Owner::nobody && !waiter.done) {
        set_owner(waiter.wants_completions ? Owner::servicer : Owner::caller);
        lock.unlock();
        const Engine* outer = std::exchange(this_thread.driving, this);
        drive(waiter, deadline);
        release(lock);
        this_thread.driving = outer;
        ++drives_;
    }
    waiter.unlink();
    // Its turn to drive may have come just as it was done.
    if (owner() == Owner::nobody && !waiters_.empty()) waiters_.front().wakeup.notify_one();
    if (keeper_is_awaited()) keeper_wakeup_.notify_one();
}

// Even work that ends at once gives the loop a turn: a run of buffered writes would otherwise keep
// the keeper away and leave the connection unserved.
void Engine::drive(Waiter& waiter, io::TimePoint deadline) {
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

void Engine::run(Operation& operation) {
    Waiter waiter;
    operation.waiter_ = &waiter;
    wait(waiter, &operation, io::never);
    operation.waiter_ = nullptr;
}

Result<void> Engine::run(const std::function<Result<void>()>& errand) {
    Errand operation(*this, errand);
    run(operation);
    return std::move(operation.result);
}

void Engine::submit(std::unique_ptr<Operation> operation) {
    const ThreadState& thread = this_thread;
    Lock lock(mutex_);
    ++operations_;
    held_.push_back(*operation.release());
    if (thread.batching_for != this && (thread.delivery == nullptr || thread.delivery->engine != this))
        flush(lock);
}

void Engine::flush(Lock& lock) {
    post_held();
    if (owner() != Owner::nobody) return dismiss_keeper();
    set_owner(Owner::caller);
    lock.unlock();
    release(lock);
}

Result<void> Engine::begin_batch() {
    if (this_thread.batch_depth > 0 && this_thread.batching_for != this)
        return Error(Layer::usage, EBUSY, "this thread has a batch open for another client");
    this_thread.batching_for = this;
    ++this_thread.batch_depth;
    return {};
}

Result<void> Engine::end_batch() {
    if (this_thread.batching_for != this)
        return Error(Layer::usage, EINVAL, "this thread has no batch open for the client");
    if (--this_thread.batch_depth > 0) return {};
    this_thread.batching_for = nullptr;
    Lock lock(mutex_);
    if (!held_.empty() && !is_delivering()) flush(lock);
    return {};
}

bool Engine::is_delivering() const {
    for (const Delivery* each = this_thread.delivery; each != nullptr; each = each->outer) {
        if (each->engine == this) return true;
    }
    return false;
}

bool Engine::is_driven_by_this_thread() const {
    return this_thread.driving == this;
}

void Engine::complete(Operation& operation) {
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
void Engine::take_back_undelivered() {
    for (const Delivery* each = this_thread.delivery; each != nullptr; each = each->outer) {
        if (each->engine != this) continue;
        const Lock lock(mutex_);
        operations_ += each->due.size();
        completed_.splice(completed_.begin(), each->due);
    }
}

size_t Engine::service(io::TimePoint deadline) {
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
Result<int> Engine::descriptor() {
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
