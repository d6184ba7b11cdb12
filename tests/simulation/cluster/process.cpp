#include "tests/simulation/cluster/process.hpp"

namespace nfsrdma::simulation::cluster {

Process::Process(World& world, Host& on, pid_t id, rpc::Identity user)
    : host(on),
      thread{id, std::move(user)},
      world_(world),
      calls_(on.enter(thread)),
      changed_(world.environment.loop) {}

Process::Process(const Process& parent, pid_t id)
    : host(parent.host),
      thread{id, parent.thread.user},
      world_(parent.world_),
      calls_(parent.calls_->fork(thread)),
      changed_(world_.environment.loop) {}

io::Task<void> Process::run(Program program) {
    const Result<void> outcome = co_await program(*this);
    if (!outcome && !thread.is_killed)
        require(false, "there failed one of the ",
                fmt::format("{} (process {})", outcome.error().message(), thread.id));
    if (thread.is_killed) died_ = world_.now();
    thread.is_exiting = true;
    current_call_ = "exits";
    world_.note(current_call_, static_cast<uint64_t>(thread.id));
    CO_TRY(co_await calls_->exit());
    calls_.reset();
    changed_.notify_all();
    co_return {};
}

io::Task<void> Process::await_end() {
    while (!has_ended()) co_await changed_.wait();
    co_return {};
}

void Process::kill() {
    if (thread.is_exiting || std::exchange(thread.is_killed, true)) return;
    world_.note("faults: processes killed", static_cast<uint64_t>(thread.id));
    calls_->wake();
    changed_.notify_all();
}

void Process::signal() {
    if (thread.is_exiting) return;
    world_.note("faults: signals caught", static_cast<uint64_t>(thread.id));
    thread.has_signal = true;
    calls_->wake();
}

io::Task<void> Process::sleep(io::Duration time) {
    const io::TimePoint end = world_.now() + time;
    world_.at(end, [this] { changed_.notify_all(); });
    while (world_.now() < end && !thread.is_killed) co_await changed_.wait();
    co_return thread.is_killed ? failure(EINTR) : Result<void>();
}

io::Task<void> Process::lock(int fd, LockType type, bool is_flock) {
    for (;;) {
        const Result<void> outcome = co_await call(
            type == LockType::none ? "calls to unlock" : "calls to lock", calls_->lock(fd, type, is_flock));
        if (outcome || outcome.error().code() != EINTR || thread.is_killed || type == LockType::none)
            co_return outcome;
        world_.note("waits for a lock ended by a signal");
    }
}

io::Task<void> Process::begin_call(std::string_view name) {
    co_await Pause(world_, world_.up_to(20us));
    thread.has_signal = false;
    thread.error_heard = 0;
    if (thread.is_killed) co_return failure(EINTR);
    current_call_ = name;
    world_.note(name, static_cast<uint64_t>(thread.id));
    co_return {};
}

Result<void> Process::end_call(int code) {
    world_.note("system calls ended", static_cast<uint64_t>(thread.id), static_cast<uint64_t>(code));
    current_call_ = {};
    return thread.is_killed ? failure(EINTR) : Result<void>();
}

} // namespace nfsrdma::simulation::cluster
