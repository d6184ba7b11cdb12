// Blocking work whose caller may leave, such as talking to a KDC that does not answer.
#pragma once

#include <mutex>

#include "rpc/io/offload.hpp"

namespace nfsrdma::io {
namespace detail {

struct Arrival {
    explicit Arrival(Loop& loop) : changed(loop) {}
    void note() {
        has_come = true;
        changed.notify_all();
    }

    bool has_come = false;
    Condition changed;
    Work work{Callback::to<&Arrival::note>(this)};
};

template <class T>
struct Errand {
    std::mutex mutex;
    bool is_awaited = true;
    std::optional<Result<T>> outcome;
};

} // namespace detail

// As offload(), but a cancellation ends the wait. The job then outlives the loop, so it must own all it uses.
template <class T>
Task<T> run_errand(Loop& loop, std::type_identity_t<std::function<Result<T>()>> job) {
    detail::Arrival arrival(loop);
    const auto errand = std::make_shared<detail::Errand<T>>();
    std::function<void()> body = [errand, job = std::move(job), &loop, &arrival] {
        Result<T> outcome = Error(Layer::system, ENOMEM);
        try {
            outcome = job();
        } catch (const std::bad_alloc&) { // NOLINT(bugprone-empty-catch): the outcome says so
        }
        const std::lock_guard lock(errand->mutex);
        errand->outcome.emplace(std::move(outcome));
        if (errand->is_awaited) loop.post_from_any_thread(arrival.work);
    };
    CO_ASSIGN(std::thread thread, start_thread("nfsrdma-helper", std::move(body)));
    Result<void> waited;
    while (waited && !arrival.has_come) waited = co_await arrival.changed.wait_unless_cancelled();
    {
        const std::lock_guard lock(errand->mutex);
        errand->is_awaited = errand->outcome.has_value();
    }
    if (!errand->is_awaited) {
        thread.detach();
        co_return waited.error();
    }
    while (!arrival.has_come) co_await arrival.changed.wait();
    thread.join();
    co_return std::move(*errand->outcome);
}

} // namespace nfsrdma::io
