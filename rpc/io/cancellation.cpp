#include "rpc/io/cancellation.hpp"

namespace nfsrdma::io {

Cancellation::Cancellation(Loop& loop, TimePoint deadline)
    : timer_(loop, Callback::to<&Cancellation::expire>(this)) {
    if (deadline == never) return;
    if (deadline <= loop.now()) {
        expire();
    } else {
        timer_.start_at(deadline);
    }
}

void Cancellation::cancel() {
    if (is_requested()) return;
    code_ = ECANCELED;
    tell_watchers();
}

void Cancellation::expire() {
    if (!is_requested()) code_ = ETIMEDOUT;
    is_overdue_ = true;
    tell_watchers();
}

// One watcher's reaction may end others. The newest go first, so that none is handed what an older one gives
// up.
void Cancellation::tell_watchers() {
    List<Watcher, Cancellation> untold;
    untold.swap(watchers_);
    while (!untold.empty()) {
        Watcher& watcher = untold.back();
        untold.pop_back();
        watchers_.push_front(watcher);
        watcher.callback_();
    }
}

Error Cancellation::reason() const {
    return {Layer::rpc, code_, code_ == ECANCELED ? "it was cancelled" : "its deadline has passed"};
}

} // namespace nfsrdma::io
