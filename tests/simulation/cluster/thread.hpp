// A simulated thread, and the system calls that a host offers it.
#pragma once

#include <sys/types.h>

#include "lib/proto/lock.hpp"
#include "rpc/credential.hpp"
#include "rpc/io/sync.hpp"
#include "tests/simulation/world.hpp"

namespace nfsrdma::simulation::cluster {

// Lets time pass. The loop's own timers are too coarse for that in a simulation.
class Pause : public io::Suspension {
public:
    Pause(World& world, io::Duration time) : world_(world), time_(time) {}
    explicit Pause(World& world) : Pause(world, world.latency()) {}

    void await_suspend(std::coroutine_handle<> coroutine) {
        park(coroutine);
        world_.after(time_, [this] { world_.environment.loop.post(*this); });
    }

private:
    World& world_;
    io::Duration time_;
};

inline Error failure(int code) {
    return {Layer::system, code};
}

struct Thread {
    pid_t id = 0;
    rpc::Identity user;
    bool is_killed = false;
    bool has_signal = false; // that it catches
    bool is_exiting = false; // from then on it notices neither
    // The error of the latest reply in this system call, unless the thread was being killed by then.
    int error_heard = 0;

    bool is_dying() const { return is_killed && !is_exiting; }
    bool is_interrupted() const { return (is_killed || has_signal) && !is_exiting; }
};

// One thread's. Paths start at the mount's root, and locks are on whole files.
class SystemCalls : io::NonMovable {
public:
    virtual ~SystemCalls() = default;

    virtual io::Task<int> open(std::string path, int flags) = 0;
    virtual io::Task<void> close(int fd) = 0;
    virtual io::Task<Blob> read(int fd, uint64_t offset, size_t size) = 0;
    // Without an offset it appends: by O_APPEND if the file has that, and otherwise by RWF_APPEND.
    virtual io::Task<void> write(int fd, std::optional<uint64_t> offset, Blob data) = 0;
    virtual io::Task<void> fsync(int fd) = 0;
    virtual io::Task<void> ftruncate(int fd, uint64_t size) = 0;
    // Waits for the lock.
    virtual io::Task<void> lock(int fd, LockType type, bool is_flock) = 0;
    // These two give the size.
    virtual io::Task<uint64_t> fstat(int fd) = 0;
    virtual io::Task<uint64_t> stat(std::string path) = 0;

    virtual io::Task<void> truncate(std::string path, uint64_t size) = 0;
    virtual io::Task<void> unlink(std::string path) = 0;
    virtual io::Task<void> rename(std::string from, std::string to) = 0;
    virtual io::Task<void> link(std::string from, std::string to) = 0;
    virtual io::Task<void> list(std::string path) = 0;

    // Through a shared mapping, which lasts until the close. EFAULT stands for SIGBUS. The library has no
    // mappings, and reads or writes instead.
    virtual io::Task<Blob> load(int fd, uint64_t offset, size_t size) { return read(fd, offset, size); }
    virtual io::Task<void> store(int fd, uint64_t offset, Blob data) {
        return write(fd, offset, std::move(data));
    }

    // The child gets a copy of each descriptor. Null in the library, which a child may not use.
    virtual std::unique_ptr<SystemCalls> fork(Thread& /*child*/) { return nullptr; }
    // Closes what is left open.
    virtual io::Task<void> exit() = 0;
    // After a change to the thread's signals.
    virtual void wake() {}
};

// A mount, or a program's client of the library.
class Host : io::NonMovable {
public:
    virtual ~Host() = default;

    virtual std::unique_ptr<SystemCalls> enter(Thread& thread) = 0;
    virtual bool has_kernel() const = 0;
    virtual bool serves_all_users() const = 0;
    // Whether the kernel has yet to hear of something that it is to forget.
    virtual bool is_invalidating() const { return false; }
    // As under memory pressure: writes dirty pages out, and drops some of what is cached.
    virtual void reclaim_memory() {}
    // Once every thread has ended.
    virtual void unmount() = 0;
};

} // namespace nfsrdma::simulation::cluster
