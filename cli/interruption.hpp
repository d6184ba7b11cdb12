// Ends the command on SIGINT, SIGTERM or SIGHUP: tidily if it can, and promptly whatever the server does.
#pragma once

#include <chrono>
#include <exception>
#include <functional>
#include <list>
#include <optional>

namespace nfsrdma::cli {

struct Interrupted : std::exception {};

// Must come before any other thread starts.
void watch_for_signals();
bool is_interrupted();
// Throws Interrupted.
void check_interruption();
// Lets the signal that has arrived, if any, end the process.
void die_if_interrupted();

// While it lives, a signal runs `action` on another thread. Its destructor waits for that.
class OnSignal {
public:
    enum class When : uint8_t {
        at_once,
        // Just before the process dies, if it has not ended by itself in a few seconds.
        at_last,
    };

    OnSignal(When when, std::function<void()> action);
    OnSignal(const OnSignal&) = delete;
    OnSignal& operator=(const OnSignal&) = delete;
    ~OnSignal();

private:
    std::list<std::function<void()>>& list_;
    std::list<std::function<void()>>::iterator position_;
};

// Limits this thread's calls to the library. Inside another, the earlier holds.
class Deadline {
public:
    explicit Deadline(std::chrono::milliseconds patience);
    Deadline(const Deadline&) = delete;
    Deadline& operator=(const Deadline&) = delete;
    ~Deadline();

private:
    std::optional<std::chrono::nanoseconds> outer_;
};

} // namespace nfsrdma::cli
