#include "xprtrdma/verbs/registrar.hpp"

#include <algorithm>

#include "rpc/io/offload.hpp"
#include "xprtrdma/verbs/domain.hpp"

namespace nfsrdma::rdma::verbs {

void Registrar::submit(const Job& job) {
    if (!thread_.joinable()) {
        Result<std::thread> started = io::start_thread("nfsrdma-keys", [this] { work(); });
        if (!started) return hand_back(job);
        thread_ = std::move(*started);
    }
    {
        const std::lock_guard lock(mutex_);
        waiting_.push_back(job);
    }
    has_job_.notify_one();
}

void Registrar::hand_back(const Job& job) {
    {
        const std::lock_guard lock(mutex_);
        finished_.push_back(job);
        if (has_finished_.exchange(true)) return;
    }
    loop_.wake();
}

void Registrar::withdraw(const Key& key) {
    std::unique_lock lock(mutex_);
    const auto waiting = std::ranges::find(waiting_, &key, &Job::key);
    if (waiting == waiting_.end()) return has_ended_job_.wait(lock, [&] { return in_progress_ != &key; });
    const Job job = *waiting;
    waiting_.erase(waiting);
    lock.unlock();
    hand_back(job);
}

std::optional<Registrar::Job> Registrar::take_finished() {
    if (!has_finished_) return std::nullopt;
    const std::lock_guard lock(mutex_);
    const Job job = finished_.front();
    finished_.pop_front();
    has_finished_ = !finished_.empty();
    return job;
}

void Registrar::stop() {
    if (!thread_.joinable()) return;
    {
        const std::lock_guard lock(mutex_);
        must_stop_ = true;
    }
    has_job_.notify_one();
    thread_.join();
    for (; !waiting_.empty(); waiting_.pop_front()) hand_back(waiting_.front());
}

std::optional<Registrar::Job> Registrar::await_job() {
    std::unique_lock lock(mutex_);
    in_progress_ = nullptr;
    has_ended_job_.notify_one();
    has_job_.wait(lock, [this] { return must_stop_ || !waiting_.empty(); });
    if (must_stop_) return std::nullopt;
    const Job job = waiting_.front();
    waiting_.pop_front();
    in_progress_ = job.key;
    return job;
}

void Registrar::work() {
    while (std::optional<Job> job = await_job()) {
        if (!job->is_deregistration) {
            job->region = Domain::register_memory(pd_, job->memory, job->access, job->dma_buf);
        } else if (ibv_dereg_mr(job->region) == 0) {
            job->region = nullptr;
        }
        hand_back(*job);
    }
}

} // namespace nfsrdma::rdma::verbs
