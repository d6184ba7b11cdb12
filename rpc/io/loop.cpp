#include "rpc/io/loop.hpp"

#include <sched.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <span>

namespace nfsrdma::io {
namespace {

// Work that keeps queueing more work must not starve the descriptors.
constexpr int max_rounds = 8;
constexpr int waits_remembered = 4;
// Where a poll is slow, so are a sleep and the work that is awaited.
constexpr int polls_before_sleeping = 200;
constexpr Duration least_chosen_spin = std::chrono::microseconds(100);
constexpr Duration most_chosen_spin = std::chrono::milliseconds(5);

class SystemClock final : public Clock {
public:
    TimePoint now() const override { return std::chrono::steady_clock::now(); }
    TimePoint recently() const override {
        timespec time{};
        clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
        return TimePoint(std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec));
    }
};

} // namespace

std::shared_ptr<Clock> system_clock() {
    return std::make_shared<SystemClock>();
}

void Timer::start_at(TimePoint due) {
    stop();
    due_ = due;
    loop_.timers_.insert(*this);
}

void Timer::start_after(Duration delay) {
    start_at(loop_.now() + delay);
}

Result<void> Watch::start(int fd, uint32_t events) {
    stop();
    epoll_event event{.events = events, .data = {.ptr = this}};
    if (epoll_ctl(loop_.epoll_.get(), EPOLL_CTL_ADD, fd, &event) != 0) return Error::from_errno("epoll_ctl");
    fd_ = fd;
    wanted_ = events;
    return {};
}

void Watch::change(uint32_t events) {
    if (fd_ < 0 || events == wanted_) return;
    wanted_ = events;
    epoll_event event{.events = events, .data = {.ptr = this}};
    epoll_ctl(loop_.epoll_.get(), EPOLL_CTL_MOD, fd_, &event);
}

void Watch::stop() {
    if (fd_ < 0) return;
    epoll_ctl(loop_.epoll_.get(), EPOLL_CTL_DEL, std::exchange(fd_, -1), nullptr);
    // The batch being dispatched may still name this watch.
    for (epoll_event& event : std::span(loop_.events_).first(static_cast<size_t>(loop_.event_count_))) {
        if (event.data.ptr == this) event.data.ptr = nullptr;
    }
}

Result<std::unique_ptr<Loop>> Loop::create(std::shared_ptr<Clock> clock) {
    TRY_ASSIGN(Descriptor epoll, Descriptor::adopt(epoll_create1(EPOLL_CLOEXEC), "epoll_create"));
    TRY_ASSIGN(Descriptor wakeup, Descriptor::adopt(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd"));
    std::unique_ptr<Loop> loop(new Loop(std::move(clock), std::move(epoll), std::move(wakeup)));
    TRY(loop->wakeup_watch_.start(loop->wakeup_.get(), EPOLLIN));
    return loop;
}

Loop::Loop(std::shared_ptr<Clock> clock, Descriptor epoll, Descriptor wakeup)
    : clock_(std::move(clock)),
      epoll_(std::move(epoll)),
      wakeup_(std::move(wakeup)),
      wakeup_watch_(*this, Callback::to<&Loop::on_wakeup>(this)) {}

void Loop::post(Work& work) {
    if (!work.is_linked()) ready_.push_back(work);
}

void Loop::post_flush(Work& work) {
    if (!work.is_linked()) flushes_.push_back(work);
}

void Loop::post_from_any_thread(Work& work) {
    Work* latest = latest_foreign_.load(std::memory_order_relaxed);
    do {
        work.posted_before_ = latest;
    } while (!latest_foreign_.compare_exchange_weak(latest, &work, std::memory_order_release,
                                                    std::memory_order_relaxed));
    if (latest == nullptr) wake();
}

void Loop::wake() {
    eventfd_write(wakeup_.get(), 1);
}

void Loop::on_wakeup() {
    eventfd_t count = 0;
    eventfd_read(wakeup_.get(), &count);
    take_foreign_work();
}

void Loop::take_foreign_work() {
    if (latest_foreign_.load(std::memory_order_relaxed) == nullptr) return;
    auto place = ready_.end();
    for (Work* work = latest_foreign_.exchange(nullptr, std::memory_order_acquire); work != nullptr;
         work = work->posted_before_)
        place = ready_.insert(place, *work);
}

void Loop::turn(bool may_sleep) {
    take_foreign_work();
    const bool polled = poll_all();
    const bool busy = run_queued() || polled;
    // A busy turn may leave the descriptors to the next, which saves a system call, and a poller's to a later
    // one.
    if (busy) turns_without_descriptors_ += polled ? 1 : max_rounds / 2;
    if (may_sleep && !busy) {
        wait();
    } else if (!may_sleep || turns_without_descriptors_ >= max_rounds) {
        dispatch_descriptors(0);
        poll_all();
    }
    fire_timers();
    run_queued();
}

void Loop::limit_spinning(std::optional<Duration> limit) {
    constexpr int samples = 8;
    Duration poll = most_chosen_spin;
    for (int sample = 0; sample < samples && !limit; ++sample) {
        const TimePoint start = now();
        epoll_event ignored{};
        sched_yield();
        epoll_wait(epoll_.get(), &ignored, 1, 0);
        poll = std::min(poll, now() - start);
    }
    spin_limit_ =
        limit.value_or(std::clamp(poll * polls_before_sleeping, least_chosen_spin, most_chosen_spin));
}

void Loop::wait() {
    const bool is_expecting =
        std::exchange(expects_more_, false) || std::ranges::any_of(pollers_, &Poller::is_expecting);
    const bool may_spin = spin_limit_ > Duration() && is_expecting;
    const TimePoint until = may_spin ? now() + spin_limit_ : never;
    if (!may_spin || short_waits_ < 0 || !spin(until))
        dispatch_descriptors(arm_all() ? milliseconds_to_next_timer() : 0);
    poll_all();
    if (may_spin)
        short_waits_ =
            std::clamp(short_waits_ + (now() < until ? 1 : -1), -waits_remembered, waits_remembered);
}

// It yields, since whoever must answer may be waiting for this processor.
bool Loop::spin(TimePoint until) {
    do {
        sched_yield();
        const bool found = poll_all();
        if (found && ++turns_without_descriptors_ < max_rounds) return true;
        if (dispatch_descriptors(0) || found) return true;
    } while (now() < until);
    return false;
}

void Loop::settle() {
    for (int round = 0; round < max_rounds && run_queued(); ++round) {
    }
}

void Loop::prepare_to_be_polled() {
    for (int round = 0; round < max_rounds; ++round) {
        run_queued();
        if (arm_all()) return;
    }
    wake();
}

bool Loop::run_queued() {
    const auto run_batch = [](List<Work>& queue) {
        List<Work> batch;
        batch.swap(queue);
        while (!batch.empty()) take_front(batch).callback_();
    };
    if (ready_.empty() && flushes_.empty()) return false;
    for (int round = 0; round < max_rounds && !ready_.empty(); ++round) run_batch(ready_);
    run_batch(flushes_);
    return true;
}

bool Loop::poll_all() {
    bool found = false;
    for (auto poller = pollers_.begin(); poller != pollers_.end();) found |= (poller++)->poll();
    return found;
}

// True if it is safe to sleep. An event that came just before arming raises no notification.
bool Loop::arm_all() {
    for (auto poller = pollers_.begin(); poller != pollers_.end();) (poller++)->arm();
    return !poll_all() && ready_.empty() && flushes_.empty();
}

int Loop::milliseconds_to_next_timer() const {
    if (timers_.empty()) return -1;
    constexpr int64_t longest_sleep = 3'600'000;
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(timers_.begin()->due_ - now());
    return static_cast<int>(std::clamp<int64_t>(left.count(), 0, longest_sleep));
}

bool Loop::dispatch_descriptors(int timeout_ms) {
    turns_without_descriptors_ = 0;
    event_count_ =
        std::max(0, epoll_wait(epoll_.get(), events_.data(), static_cast<int>(events_.size()), timeout_ms));
    for (const epoll_event& event : std::span(events_).first(static_cast<size_t>(event_count_))) {
        auto* watch = static_cast<Watch*>(event.data.ptr);
        if (watch == nullptr) continue;
        watch->ready_ = event.events;
        watch->callback_();
    }
    return std::exchange(event_count_, 0) > 0;
}

void Loop::fire_timers() {
    if (timers_.empty()) return;
    const TimePoint time = now();
    while (!timers_.empty() && timers_.begin()->due_ <= time) {
        Timer& timer = *timers_.begin();
        timer.stop();
        timer.callback_();
    }
}

} // namespace nfsrdma::io
