// Counts what cp, mv or sync has done, and draws it as a bar if standard error is a terminal.
#pragma once

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "cli/output.hpp"

namespace nfsrdma::cli {

class Progress {
public:
    explicit Progress(bool is_wanted) {
        if (is_wanted && isatty(STDERR_FILENO) != 0) painter_ = std::thread([this] { paint(); });
    }
    ~Progress() { stop(); }

    void stop() {
        if (!painter_.joinable()) return;
        {
            const std::lock_guard lock(mutex_);
            is_over_ = true;
        }
        ended_.notify_one();
        painter_.join();
        show_status("");
    }

    double seconds() const {
        return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
    }

    // The first grows as folders are listed.
    std::atomic<uint64_t> bytes_found = 0;
    std::atomic<uint64_t> bytes_moved = 0;
    // These count only what has reached its final name.
    std::atomic<uint64_t> bytes = 0;
    std::atomic<uint64_t> files = 0;
    std::atomic<uint64_t> folders = 0;
    // Files that were left as they are.
    std::atomic<uint64_t> skipped = 0;
    // Only sync counts these.
    std::atomic<uint64_t> updated = 0;
    std::atomic<uint64_t> deleted = 0;
    std::atomic<uint64_t> bytes_resumed = 0;

private:
    static constexpr std::chrono::milliseconds interval{200};
    static constexpr size_t bar_width = 20;

    void paint() {
        std::unique_lock lock(mutex_);
        while (!ended_.wait_for(lock, interval, [this] { return is_over_; })) {
            // A job in the background leaves the terminal to others.
            const pid_t foreground = tcgetpgrp(STDERR_FILENO);
            if (foreground < 0 || foreground == getpgrp()) show_status(line());
        }
    }

    // One that wrapped could not be erased.
    std::string line() const {
        const auto moved = static_cast<double>(bytes_moved);
        const double total = std::max(moved, static_cast<double>(bytes_found));
        const double share = total > 0 ? moved / total : 0;
        const std::string text =
            fmt::format("[{:<{}}] {:3}%  {} of {}  {}/s  {} files",
                        std::string(static_cast<size_t>(share * bar_width), '#'), bar_width,
                        static_cast<int>(share * 100), brief_bytes(moved), brief_bytes(total),
                        brief_bytes(moved / seconds()), files.load());
        winsize window{};
        const bool has_width = ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0;
        return text.substr(0, has_width ? window.ws_col - 1U : text.size());
    }

    std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
    std::mutex mutex_;
    std::condition_variable ended_;
    bool is_over_ = false;
    std::thread painter_;
};

} // namespace nfsrdma::cli
