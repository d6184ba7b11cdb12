// A request that an operation should end early: because it was cancelled, or its deadline has passed.
#pragma once

#include "rpc/io/loop.hpp"

namespace nfsrdma::io {

// A task passes its own on to the tasks that it awaits, and never to those that it spawns. Only
// RPCs and the waits that say so heed it. It outlives every task that runs under it.
class Cancellation : NonMovable {
public:
    // Called once for a cancellation, and again if the deadline passes afterwards.
    class Watcher : public ListHook<Cancellation>, NonMovable {
    public:
        explicit Watcher(Callback callback) : callback_(callback) {}

    private:
        friend Cancellation;
        Callback callback_;
    };

    Cancellation(Loop& loop, TimePoint deadline);

    void cancel();
    // As if the deadline had passed.
    void expire();
    void watch(Watcher& watcher) { watchers_.push_back(watcher); }

    bool is_requested() const { return code_ != 0; }
    bool is_overdue() const { return is_overdue_; }
    // ECANCELED or ETIMEDOUT, whichever came first.
    Error reason() const;

private:
    void tell_watchers();

    Timer timer_;
    List<Watcher, Cancellation> watchers_;
    int code_ = 0;
    bool is_overdue_ = false;
};

} // namespace nfsrdma::io
