// Threads that each make one blocking call at a time, so that many calls are in flight.
#pragma once

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "cli/interruption.hpp"
#include "cli/output.hpp"

namespace nfsrdma::cli {

// Like attempt(), where there is no caller to throw anything to.
inline bool attempt_at_top(const std::function<void()>& work) {
    try {
        return attempt(work);
    } catch (const OutputFailure&) {
        return false; // the first thread meets it too
    } catch (const std::exception& error) {
        complain(error.what());
        return false;
    }
}

// A server changes the names in one folder one at a time, so the next task is of the folder with the fewest
// running. Among those the newest goes first, so a walk goes depth first and holds few listings at a time.
class Workers {
public:
    explicit Workers(size_t most) : most_(most) {}
    Workers(const Workers&) = delete;
    Workers& operator=(const Workers&) = delete;

    ~Workers() {
        wait();
        {
            const std::lock_guard lock(mutex_);
            is_ending_ = true;
        }
        has_work_.notify_all();
        for (std::thread& thread : threads_) thread.join();
    }

    size_t most() const { return most_; }

    // `folder` is anything that the tasks in one folder have in common.
    void post(std::function<void()> task, const void* folder = nullptr) {
        const std::lock_guard lock(mutex_);
        try {
            if (threads_.size() < most_ && threads_.size() <= unfinished_)
                threads_.emplace_back([this] { work(); });
        } catch (const std::system_error&) {
            if (threads_.empty()) throw;
        }
        auto lane = std::ranges::find(lanes_, folder, &Lane::folder);
        if (lane == lanes_.end()) lane = lanes_.insert(lanes_.begin(), {folder});
        lane->tasks.push_back(std::move(task));
        ++waiting_;
        ++unfinished_;
        has_work_.notify_one();
    }

    void wait() {
        std::unique_lock lock(mutex_);
        is_idle_.wait(lock, [this] { return unfinished_ == 0; });
    }

private:
    struct Lane {
        const void* folder;
        std::vector<std::function<void()>> tasks;
        size_t running = 0;
    };

    void work() {
        std::unique_lock lock(mutex_);
        for (;;) {
            has_work_.wait(lock, [this] { return is_ending_ || waiting_ > 0; });
            if (waiting_ == 0) return;
            const auto lane = std::ranges::min_element(
                lanes_, {}, [](const Lane& each) { return each.tasks.empty() ? SIZE_MAX : each.running; });
            std::function<void()> task = std::move(lane->tasks.back());
            lane->tasks.pop_back();
            --waiting_;
            ++lane->running;
            lock.unlock();
            attempt_at_top(task);
            task = nullptr; // which may run an Afterwards
            lock.lock();
            if (--lane->running == 0 && lane->tasks.empty()) lanes_.erase(lane);
            if (--unfinished_ == 0) is_idle_.notify_all();
        }
    }

    size_t most_;
    std::mutex mutex_;
    std::condition_variable has_work_;
    std::condition_variable is_idle_;
    std::list<Lane> lanes_; // the newest first
    size_t waiting_ = 0;
    size_t unfinished_ = 0;
    bool is_ending_ = false;
    std::vector<std::thread> threads_;
};

// A folder's last step. The tasks for its entries share it, and the last of them to end runs it.
class Afterwards {
public:
    Afterwards(std::shared_ptr<Afterwards> outer, std::function<void()> step)
        : outer_(std::move(outer)), step_(std::move(step)) {}
    Afterwards(const Afterwards&) = delete;
    Afterwards& operator=(const Afterwards&) = delete;

    ~Afterwards() {
        if ((is_called_off_ || !attempt_at_top(step_)) && outer_) outer_->is_called_off_ = true;
    }

    // For the folders above it too.
    void call_off() { is_called_off_ = true; }

private:
    std::shared_ptr<Afterwards> outer_;
    std::function<void()> step_;
    std::atomic<bool> is_called_off_ = false;
};

} // namespace nfsrdma::cli
