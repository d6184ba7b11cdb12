// A thread that runs jobs in order.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <thread>

#include "rpc/io/sync.hpp"

namespace nfsrdma::fuse {

class JobQueue : io::NonMovable {
public:
    explicit JobQueue(io::Loop& loop) : loop_(loop) {}
    // It blocks until the jobs have ended. If they may need the loop, await stop() first.
    ~JobQueue();

    Result<void> start(const char* name);
    bool is_running() const { return thread_.joinable(); }
    bool is_busy() const { return unfinished_ > 0; }
    io::Task<void> stop();
    void add(std::function<void()> job, io::Work* done = nullptr);
    io::Task<void> add_and_wait(std::function<void()> job);

private:
    void work();

    io::Loop& loop_;
    std::mutex mutex_;
    std::condition_variable wakeup_;
    std::deque<std::pair<std::function<void()>, io::Work*>> jobs_; // an empty one ends the thread
    std::atomic<size_t> unfinished_ = 0;
    std::thread thread_;
};

} // namespace nfsrdma::fuse
