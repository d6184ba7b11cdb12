#include "rpc/auth/library.hpp"

#include <pthread.h>

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <utility>

namespace nfsrdma::gss {
namespace {

constexpr std::chrono::seconds patience{1};

struct Door {
    std::mutex mutex;
    std::condition_variable changed;
    size_t inside = 0;
    size_t closings = 0;
};

// Never destroyed, since helper threads outlive the destructors.
Door& door() {
    static auto* only = new Door;
    return *only;
}

// A thread that is inside already must be able to finish, and one that has closed the door to go on exiting.
thread_local size_t passes = 0;

void close_door() {
    ++passes;
    std::unique_lock lock(door().mutex);
    ++door().closings;
    door().changed.wait_for(lock, patience, [] { return door().inside == 0; });
}

void open_door() {
    --passes;
    const std::scoped_lock lock(door().mutex);
    --door().closings;
    door().changed.notify_all();
}

// At the first use, a fork could come in the middle of this.
[[gnu::constructor]] void guard_forks() {
    door();
    pthread_atfork(close_door, open_door, [] {
        --passes;
        std::construct_at(&door());
    });
}

// With this priority it follows the clients' ends, which may need tickets.
[[gnu::destructor(101)]] void at_exit() {
    close_door();
}

} // namespace

void InsideLibrary::enter() {
    if (std::exchange(is_inside_, true)) return;
    std::unique_lock lock(door().mutex);
    if (passes++ == 0) door().changed.wait(lock, [] { return door().closings == 0; });
    ++door().inside;
}

void InsideLibrary::leave() {
    if (!std::exchange(is_inside_, false)) return;
    --passes;
    const std::scoped_lock lock(door().mutex);
    --door().inside;
    door().changed.notify_all();
}

void InsideLibrary::except_at_kdc(krb5_context context) {
    const auto on_sending = [](krb5_context, void* self, auto...) {
        static_cast<InsideLibrary*>(self)->leave();
        return 0;
    };
    const auto on_answer = [](krb5_context, void* self, krb5_error_code outcome, auto...) {
        static_cast<InsideLibrary*>(self)->enter();
        return outcome;
    };
    krb5_set_kdc_send_hook(context, on_sending, this);
    krb5_set_kdc_recv_hook(context, on_answer, this);
}

} // namespace nfsrdma::gss
