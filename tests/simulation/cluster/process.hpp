// A process with one thread. Once it is killed, each of its calls fails, and so its program unwinds.
#pragma once

#include "tests/simulation/cluster/thread.hpp"

namespace nfsrdma::simulation::cluster {

class Process : io::NonMovable {
    // An error comes to name the call.
    template <class T>
    io::Task<T> call(std::string_view name, io::Task<T> task) {
        CO_TRY(co_await begin_call(name));
        Result<T> outcome = co_await task;
        CO_TRY(end_call(outcome ? 0 : outcome.error().code()));
        if (outcome) co_return outcome;
        co_return outcome.error().prefixed(std::string(name));
    }

public:
    using Program = std::function<io::Task<void>(Process&)>;

    Process(World& world, Host& on, pid_t id, rpc::Identity user);
    // As fork(2).
    Process(const Process& parent, pid_t id);

    // Runs the program, which must succeed unless it is killed, and exits.
    io::Task<void> run(Program program);
    io::Task<void> await_end();
    bool has_ended() const { return calls_ == nullptr; }
    std::string_view current_call() const { return current_call_; }

    void kill();
    // One that it catches.
    void signal();
    // When it left its last call, after it was killed.
    std::optional<io::TimePoint> died() const { return died_; }

    // For up to one of these times.
    template <class... Times>
    io::Task<void> rest(Times... most) {
        return sleep(world_.up_to(world_.dice.pick<io::Duration>({most...})));
    }

    auto open(std::string path, int flags) {
        return call("calls of open", calls_->open(std::move(path), flags));
    }
    auto close(int fd) { return call("calls of close", calls_->close(fd)); }
    auto read(int fd, uint64_t offset, size_t size) {
        return call("calls of read", calls_->read(fd, offset, size));
    }
    auto write(int fd, uint64_t offset, Blob data) {
        return call("calls of write", calls_->write(fd, offset, std::move(data)));
    }
    auto append(int fd, Blob data) {
        return call("calls of write, to append", calls_->write(fd, std::nullopt, std::move(data)));
    }
    auto load(int fd, uint64_t offset, size_t size) {
        return call("loads from a mapping", calls_->load(fd, offset, size));
    }
    auto store(int fd, uint64_t offset, Blob data) {
        return call("stores to a mapping", calls_->store(fd, offset, std::move(data)));
    }
    auto fsync(int fd) { return call("calls of fsync", calls_->fsync(fd)); }
    auto ftruncate(int fd, uint64_t size) { return call("calls of ftruncate", calls_->ftruncate(fd, size)); }
    auto fstat(int fd) { return call("calls of fstat", calls_->fstat(fd)); }
    // It goes on waiting after a signal.
    io::Task<void> lock(int fd, LockType type, bool is_flock);
    auto stat(std::string path) { return call("calls of stat", calls_->stat(std::move(path))); }
    auto truncate(std::string path, uint64_t size) {
        return call("calls of truncate", calls_->truncate(std::move(path), size));
    }
    auto unlink(std::string path) { return call("calls of unlink", calls_->unlink(std::move(path))); }
    auto rename(std::string from, std::string to) {
        return call("calls of rename", calls_->rename(std::move(from), std::move(to)));
    }
    auto link(std::string from, std::string to) {
        return call("calls of link", calls_->link(std::move(from), std::move(to)));
    }
    auto list(std::string path) { return call("listings", calls_->list(std::move(path))); }

    Host& host;
    Thread thread;
    bool is_mortal = false; // its scenario allows for its death at any time

private:
    io::Task<void> sleep(io::Duration time);
    io::Task<void> begin_call(std::string_view name);
    Result<void> end_call(int code);

    World& world_;
    std::unique_ptr<SystemCalls> calls_;
    io::Condition changed_;
    std::string_view current_call_;
    std::optional<io::TimePoint> died_;
};

} // namespace nfsrdma::simulation::cluster
