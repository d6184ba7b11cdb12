#include "python/native/link.hpp"

#include <csignal>
#include <thread>
#include <utility>

#include "lib/base/process_generation.hpp"

namespace nfsrdma::python {
namespace {

// Of lines that nobody has collected.
constexpr size_t longest_log = 1000;
// A listing takes a callback for each name, and should not take a turn of the event loop too.
constexpr int services_per_poll = 256;

} // namespace

void set_thread_deadline(Clock::time_point deadline) {
    const std::chrono::nanoseconds time = deadline.time_since_epoch();
    const nfsrdma_time when{time.count() / std::nano::den,
                            static_cast<uint32_t>(time.count() % std::nano::den), 0};
    nfsrdma_set_deadline(&when);
}

Link::Link(nfsrdma_client* client) : client_(client), process_(base::process_generation()) {
    nfsrdma_set_log(client, log, this);
}

std::shared_ptr<Link> Link::adopt(nfsrdma_client* client) {
    return {new Link(client), [](Link* link) {
                if (!link->is_inherited()) delete link;
            }};
}

bool Link::is_inherited() const {
    return process_ != base::process_generation();
}

void Link::log(const char* line, void* self) {
    Link& link = *static_cast<Link*>(self);
    const std::lock_guard lock(link.mutex_);
    if (link.news_.log.size() < longest_log) link.news_.log.emplace_back(line);
}

Outcome Link::call(const std::function<int64_t(nfsrdma_client*)>& function) {
    const std::lock_guard turn(call_mutex_);
    if (is_ending_) return {-ESHUTDOWN, "the client is closed"};
    return Outcome::of(function(client_));
}

Outcome Link::start(const Pending& pending, const std::function<int64_t(nfsrdma_client*)>& function) {
    if (!pending.may_be_left) ++awaited_;
    Outcome outcome = call(function);
    if (!pending.may_be_left && outcome.value < 0) --awaited_;
    return outcome;
}

void Link::finish(Pending& pending) {
    const std::lock_guard lock(mutex_);
    if (!pending.may_be_left) --awaited_;
    pending.is_done = true;
    news_.finished.push_back(&pending);
    if (!is_serviced_) changed_.notify_all();
}

int Link::service(std::unique_lock<std::mutex>& lock, int timeout_ms) {
    is_serviced_ = true;
    lock.unlock();
    const int count = nfsrdma_service(client_, timeout_ms);
    lock.lock();
    is_serviced_ = false;
    changed_.notify_all();
    return count;
}

// With two threads in nfsrdma_service(), one could sleep on after the other had run its callback.
bool Link::await(const Pending& pending, Clock::time_point until) {
    std::unique_lock lock(mutex_);
    for (auto now = Clock::now(); !pending.is_done && now < until; now = Clock::now()) {
        const auto left = static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(until - now).count());
        if (is_serviced_ || is_ending_ || service(lock, left) < 0) changed_.wait_until(lock, until);
    }
    return pending.is_done;
}

void Link::poll() {
    std::unique_lock lock(mutex_);
    for (int round = 0; round < services_per_poll && !is_serviced_ && !is_ending_; ++round) {
        if (service(lock, 0) <= 0 || !news_.finished.empty()) return;
    }
}

Link::News Link::take_news() {
    const std::lock_guard lock(mutex_);
    return std::exchange(news_, {});
}

void Link::begin_disconnect(std::optional<Clock::time_point> deadline) {
    const std::scoped_lock lock(call_mutex_, mutex_);
    if (is_ending_) return;
    std::thread([self = shared_from_this(), deadline] { self->disconnect(deadline); }).detach();
    is_ending_ = true;
}

void Link::disconnect(std::optional<Clock::time_point> deadline) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return !is_serviced_; });
    lock.unlock();
    if (deadline) set_thread_deadline(*deadline);
    Outcome outcome = Outcome::of(nfsrdma_disconnect(client_));
    lock.lock();
    end_ = std::move(outcome);
    changed_.notify_all();
}

std::optional<Outcome> Link::await_disconnect(Clock::time_point until) {
    std::unique_lock lock(mutex_);
    changed_.wait_until(lock, until, [this] { return end_.has_value(); });
    return end_;
}

} // namespace nfsrdma::python
