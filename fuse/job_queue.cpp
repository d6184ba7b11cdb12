#include "fuse/job_queue.hpp"

#include "rpc/io/offload.hpp"

namespace nfsrdma::fuse {

JobQueue::~JobQueue() {
    if (!thread_.joinable()) return;
    add(nullptr);
    thread_.join();
}

Result<void> JobQueue::start(const char* name) {
    TRY_ASSIGN(thread_, io::start_thread(name, [this] { work(); }));
    return {};
}

io::Task<void> JobQueue::stop() {
    if (!thread_.joinable()) co_return {};
    auto ending = add_and_wait(nullptr);
    CO_TRY(co_await ending);
    thread_.join();
    co_return {};
}

void JobQueue::add(std::function<void()> job, io::Work* done) {
    std::unique_lock lock(mutex_);
    jobs_.emplace_back(std::move(job), done);
    ++unfinished_;
    lock.unlock();
    wakeup_.notify_one();
}

io::Task<void> JobQueue::add_and_wait(std::function<void()> job) {
    io::ForeignWakeup done;
    add(std::move(job), &done);
    co_await done;
    co_return {};
}

void JobQueue::work() {
    for (bool more = true; more;) {
        std::unique_lock lock(mutex_);
        wakeup_.wait(lock, [this] { return !jobs_.empty(); });
        const auto [job, done] = std::move(jobs_.front());
        jobs_.pop_front();
        lock.unlock();
        more = static_cast<bool>(job);
        if (more) job();
        --unfinished_;
        if (done != nullptr) loop_.post_from_any_thread(*done);
    }
}

} // namespace nfsrdma::fuse
