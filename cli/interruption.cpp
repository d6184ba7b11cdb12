// The signals stay blocked and are never consumed. So every thread sees one from the instant that it is sent,
// before the end of a pipe whose writer the same Ctrl-C has killed, and unblocking it ends the process.
#include "cli/interruption.hpp"

#include <nfsrdma/nfsrdma.h>
#include <poll.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <mutex>
#include <system_error>
#include <thread>

#include "cli/output.hpp"

namespace nfsrdma::cli {
namespace {

using namespace std::chrono_literals;

constexpr std::array ending_signals{SIGINT, SIGTERM, SIGHUP};
constexpr auto patience_without_progress = 1s;
constexpr auto patience_for_last_actions = 2s;
constexpr unsigned seconds_until_alarm = 10;

struct Actions {
    std::mutex mutex;
    std::list<std::function<void()>> at_once;
    std::list<std::function<void()>> at_last;
};

// Never destroyed, since the watching thread outlives main().
Actions& actions() {
    static auto* const all = new Actions;
    return *all;
}

sigset_t watched;
thread_local std::optional<std::chrono::nanoseconds> thread_deadline;

int pending_signal() {
    sigset_t pending;
    sigpending(&pending);
    for (const int signal : ending_signals) {
        if (sigismember(&pending, signal) == 1 && sigismember(&watched, signal) == 1) return signal;
    }
    return 0;
}

// A call whose buffer a dead server can reach ignores cancellation, so the other threads may never return.
void watch(int descriptor) {
    pollfd arrival{.fd = descriptor, .events = POLLIN, .revents = 0};
    while (!is_interrupted()) poll(&arrival, 1, -1);

    alarm(seconds_until_alarm); // in case even standard error blocks
    std::unique_lock lock(actions().mutex);
    for (const auto& action : actions().at_once) action();
    for (size_t before = SIZE_MAX; actions().at_last.size() < before;) {
        before = actions().at_last.size();
        alarm(seconds_until_alarm);
        lock.unlock();
        std::this_thread::sleep_for(patience_without_progress);
        lock.lock();
    }
    const Deadline deadline(patience_for_last_actions);
    for (const auto& action : actions().at_last) action();
    show_status("");
    die_if_interrupted();
}

void set_deadline(std::optional<std::chrono::nanoseconds> time) {
    thread_deadline = time;
    const nfsrdma_time when{time.value_or(0s) / 1s, static_cast<uint32_t>((time.value_or(0s) % 1s).count()),
                            0};
    nfsrdma_set_deadline(time ? &when : nullptr);
}

} // namespace

void watch_for_signals() {
    // As errors of write(2), these let the command clean up.
    (void)std::signal(SIGPIPE, SIG_IGN);
    (void)std::signal(SIGXFSZ, SIG_IGN);
    sigemptyset(&watched);
    for (const int signal : ending_signals) {
        struct sigaction inherited{};
        sigaction(signal, nullptr, &inherited);
        if (inherited.sa_handler != SIG_IGN) sigaddset(&watched, signal); // as under nohup
    }
    const int descriptor = signalfd(-1, &watched, SFD_CLOEXEC);
    if (descriptor < 0) throw std::system_error(errno, std::generic_category(), "signalfd");
    pthread_sigmask(SIG_BLOCK, &watched, nullptr);
    std::thread(watch, descriptor).detach();
}

bool is_interrupted() {
    return pending_signal() != 0;
}

void check_interruption() {
    if (is_interrupted()) throw Interrupted();
}

void die_if_interrupted() {
    const int signal = pending_signal();
    if (signal == 0) return;
    pthread_sigmask(SIG_UNBLOCK, &watched, nullptr);
    _exit(128 + signal); // a container's first process survives that
}

OnSignal::OnSignal(When when, std::function<void()> action)
    : list_(when == When::at_once ? actions().at_once : actions().at_last) {
    const std::lock_guard lock(actions().mutex);
    position_ = list_.insert(list_.end(), std::move(action));
}

OnSignal::~OnSignal() {
    const std::lock_guard lock(actions().mutex);
    list_.erase(position_);
}

Deadline::Deadline(std::chrono::milliseconds patience) : outer_(thread_deadline) {
    const std::chrono::nanoseconds own = std::chrono::steady_clock::now().time_since_epoch() + patience;
    set_deadline(std::min(own, outer_.value_or(own)));
}

Deadline::~Deadline() {
    set_deadline(outer_);
}

} // namespace nfsrdma::cli
