// The C API's deadlines and cancellation.
#include "lib/api/operation.hpp"

using namespace nfsrdma;
using namespace nfsrdma::api;

namespace {

enum class Patience : uint8_t { for_replies, none };

// Gives how many there were.
uint64_t cancel_where(io::List<Activity>& activities, const auto& is_meant,
                      Patience patience = Patience::for_replies) {
    uint64_t count = 0;
    for (Activity& activity : activities) {
        if (!is_meant(activity)) continue;
        activity.cancellation.cancel();
        if (patience == Patience::none) activity.cancellation.expire();
        ++count;
    }
    return count;
}

int cancel_by_user_data(nfsrdma_client* client, const void* user_data, Patience patience) {
    const auto is_meant = [user_data](const Activity& activity) { return activity.user_data == user_data; };
    return on_loop(client, {}, [&] {
        return Result<uint64_t>(cancel_where(client->home().activities, is_meant, patience));
    });
}

} // namespace

io::TimePoint& nfsrdma::api::thread_deadline() {
    thread_local io::TimePoint deadline = io::never;
    return deadline;
}

io::TimePoint nfsrdma::api::deadline_for(const nfsrdma_client& client) {
    const int timeout_ms = client.timeout_ms.load(std::memory_order_relaxed);
    if (timeout_ms < 0) return thread_deadline();
    return std::min(thread_deadline(),
                    std::chrono::steady_clock::now() + std::chrono::milliseconds(timeout_ms));
}

io::TimePoint nfsrdma::api::deadline_for_ending() {
    return thread_deadline() > std::chrono::steady_clock::now() ? thread_deadline() : io::never;
}

int nfsrdma_set_timeout(nfsrdma_client* client, int timeout_ms) {
    return with_client(client, {}, [&]() -> Result<void> {
        if (timeout_ms == 0 || timeout_ms < -1)
            return Error(Layer::usage, EINVAL, "the timeout must be positive, or -1 for none");
        client->timeout_ms = timeout_ms;
        return {};
    });
}

int nfsrdma_set_deadline(const nfsrdma_time* deadline) {
    return guard({}, [&]() -> Result<void> {
        using namespace std::chrono;
        if (deadline != nullptr &&
            (deadline->seconds < 0 || deadline->reserved != 0 || deadline->nanoseconds >= std::nano::den))
            return Error(Layer::usage, EINVAL, "the deadline is not a valid time");
        const bool is_never =
            deadline == nullptr || deadline->seconds >= floor<seconds>(io::never).time_since_epoch().count();
        thread_deadline() =
            is_never ? io::never
                     : io::TimePoint(seconds(deadline->seconds) + nanoseconds(deadline->nanoseconds));
        return {};
    });
}

int nfsrdma_cancel(nfsrdma_client* client, const void* user_data) {
    return cancel_by_user_data(client, user_data, Patience::for_replies);
}

int nfsrdma_abort(nfsrdma_client* client, const void* user_data) {
    return cancel_by_user_data(client, user_data, Patience::none);
}

int nfsrdma_cancel_all(nfsrdma_client* client) {
    return with_client(client, {}, [&]() -> Result<uint64_t> {
        ++client->cancellations_of_all;
        uint64_t count = 0;
        // Home goes last, since a read may move there.
        for (auto thread = client->threads.rbegin(); thread != client->threads.rend(); ++thread) {
            TRY(thread->shared_loop.run([&] {
                count += cancel_where(thread->activities, [](const Activity&) { return true; });
                return Result<void>();
            }));
        }
        return count;
    });
}
