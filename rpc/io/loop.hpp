// The event loop: a ready queue, pollers, descriptors and timers, with one owner at a time.
#pragma once

#include <boost/intrusive/set.hpp>
#include <sys/epoll.h>

#include <array>
#include <atomic>
#include <chrono>
#include <optional>

#include "rpc/io/descriptor.hpp"
#include "rpc/io/intrusive.hpp"

namespace nfsrdma::io {

using Duration = std::chrono::nanoseconds;
using TimePoint = std::chrono::steady_clock::time_point;
inline constexpr TimePoint never = TimePoint::max();

class Loop;

// Tests replace it to make time pass at once.
class Clock : NonMovable {
public:
    virtual ~Clock() = default;
    virtual TimePoint now() const = 0;
    // Cheaper, and up to a few milliseconds behind.
    virtual TimePoint recently() const { return now(); }
};

std::shared_ptr<Clock> system_clock();

// Something for the loop to run. Queueing it twice runs it once; destroying it cancels it.
class Work : public ListHook<>, NonMovable {
public:
    explicit Work(Callback callback) : callback_(callback) {}

private:
    friend Loop;
    Callback callback_;
    Work* posted_before_ = nullptr; // from another thread
};

class Timer
    : public boost::intrusive::set_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>,
      NonMovable {
public:
    Timer(Loop& loop, Callback callback) : loop_(loop), callback_(callback) {}

    void start_at(TimePoint due);
    void start_after(Duration delay);
    void stop() { unlink(); }
    bool running() const { return is_linked(); }
    bool operator<(const Timer& other) const { return due_ < other.due_; }

private:
    friend Loop;
    Loop& loop_;
    Callback callback_;
    TimePoint due_;
};

// Level-triggered interest in a descriptor, which must stay open until the watch stops.
class Watch : NonMovable {
public:
    Watch(Loop& loop, Callback callback) : loop_(loop), callback_(callback) {}
    ~Watch() { stop(); }

    Result<void> start(int fd, uint32_t events);
    void change(uint32_t events);
    void stop();
    uint32_t ready() const { return ready_; }

private:
    friend Loop;
    Loop& loop_;
    Callback callback_;
    int fd_ = -1;
    uint32_t wanted_ = 0;
    uint32_t ready_ = 0;
};

// A source of events that can be checked without a system call.
class Poller : public ListHook<>, NonMovable {
public:
    virtual ~Poller() = default;
    // True if it found work. It may unlink its own poller, but no other.
    virtual bool poll() = 0;
    // Asks for a descriptor to turn readable at the next event. The loop polls once more afterwards.
    virtual void arm() = 0;
    // Whether an event is due that poll() alone would find.
    virtual bool is_expecting() const { return false; }
};

class Loop : NonMovable {
public:
    static Result<std::unique_ptr<Loop>> create(std::shared_ptr<Clock> clock = system_clock());

    TimePoint now() const { return clock_->now(); }
    TimePoint recently() const { return clock_->recently(); }
    // The longest that it polls before it sleeps. It does so only while its waits have been shorter. With no
    // limit given, it chooses one that suits the machine's speed.
    void limit_spinning(std::optional<Duration> limit);
    // Makes the next wait worth polling for, though no poller expects anything.
    void expect_more() { expects_more_ = true; }

    void post(Work& work);
    // Runs after this turn's ready work, so that everything produced in a turn leaves in one batch.
    void post_flush(Work& work);
    void add(Poller& poller) { pollers_.push_back(poller); }

    // The only two members that other threads may call. The work must not be queued already, and must last
    // until the loop has taken it.
    void post_from_any_thread(Work& work);
    void wake();
    // What those two write to, which a thread with a descriptor table of its own must keep.
    int wakeup_descriptor() const { return wakeup_.get(); }

    // Queues what other threads have posted, so that nothing posted later overtakes it.
    void take_foreign_work();

    // Sleeps until something happens, unless there is work already.
    void turn() { turn(true); }
    void turn_without_waiting() { turn(false); }
    // Runs what is queued, and looks for nothing new.
    void settle();
    // Runs what is queued and arms the pollers, so that descriptor() turns readable at the next event.
    void prepare_to_be_polled();
    int descriptor() const { return epoll_.get(); }

private:
    friend Timer;
    friend Watch;

    Loop(std::shared_ptr<Clock> clock, Descriptor epoll, Descriptor wakeup);
    void turn(bool may_sleep);
    void wait();
    bool spin(TimePoint until);
    bool run_queued();
    bool poll_all();
    bool arm_all();
    int milliseconds_to_next_timer() const;
    bool dispatch_descriptors(int timeout_ms);
    void fire_timers();
    void on_wakeup();

    std::shared_ptr<Clock> clock_;
    Descriptor epoll_;
    Descriptor wakeup_;
    List<Work> ready_;
    List<Work> flushes_;
    List<Poller> pollers_;
    boost::intrusive::multiset<Timer, boost::intrusive::constant_time_size<false>> timers_;
    std::array<epoll_event, 32> events_{};
    int event_count_ = 0;
    int turns_without_descriptors_ = 0;
    Duration spin_limit_{};
    bool expects_more_ = false;
    int short_waits_ = 0; // less the long ones, within bounds
    Watch wakeup_watch_;
    std::atomic<Work*> latest_foreign_ = nullptr;
};

// Work that any thread may ask for, any number of times. It runs at least once after each.
class Signal : NonMovable {
public:
    Signal(Loop& loop, Callback callback) : loop_(loop), callback_(callback) {}

    void raise() {
        if (!is_raised_.exchange(true)) loop_.post_from_any_thread(work_);
    }

private:
    void run() {
        is_raised_.exchange(false);
        callback_();
    }

    Loop& loop_;
    Callback callback_;
    std::atomic<bool> is_raised_ = false;
    Work work_{Callback::to<&Signal::run>(this)};
};

} // namespace nfsrdma::io
