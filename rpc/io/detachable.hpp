// Work that must run to its end, for a caller that may not want to wait for that.
#pragma once

#include "rpc/io/sync.hpp"

namespace nfsrdma::io {
namespace detail {

template <class T>
struct Handover {
    explicit Handover(Loop& loop) : done(loop) {}
    std::optional<Result<T>> result;
    Condition done;
};

template <class T>
Task<void> hand_over(Task<T> task, std::shared_ptr<Handover<T>> handover) {
    handover->result.emplace(co_await task);
    handover->done.notify_all();
    co_return {};
}

} // namespace detail

// Runs `task` beyond the reach of the caller's cancellation, which only ends the wait for it. The
// task then goes on in `group`, so it must own whatever it uses. If the cancellation came
// first, the task is dropped, unless it `must_start`.
template <class T>
Task<T> detachable(TaskGroup& group, Task<T> task, bool must_start = false) {
    const Cancellation* cancellation = co_await CurrentCancellation();
    if (cancellation == nullptr) co_return co_await task;
    if (cancellation->is_requested() && !must_start) co_return cancellation->reason();
    const auto handover = std::make_shared<detail::Handover<T>>(group.loop());
    group.spawn(detail::hand_over(std::move(task), handover));
    Result<void> waited;
    while (waited && !handover->result) waited = co_await handover->done.wait_unless_cancelled();
    if (!handover->result) co_return waited.error();
    co_return std::move(*handover->result);
}

} // namespace nfsrdma::io
