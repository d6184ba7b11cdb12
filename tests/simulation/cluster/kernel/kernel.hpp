// A model of Linux 6.12's side of one FUSE mount, and of what the daemon can tell it or learn from /proc.
// Inodes are named by the numbers that stat(2) shows.
#pragma once

#include "tests/simulation/cluster/kernel/caller.hpp"

namespace nfsrdma::simulation::cluster::kernel {

class Kernel : io::NonMovable {
public:
    // The thread with which the daemon looks at its own mount.
    static constexpr pid_t daemon_thread = 1;

    explicit Kernel(World& world)
        : superblock(world), names(superblock), background_(world.environment.loop) {}

    // Sends INIT.
    io::Task<void> start();
    bool is_idle() const { return superblock.device.is_idle() && background_.running() == 0; }
    void reclaim_memory();

    // It never waits.
    void expire_attributes(uint64_t inode);
    // These can block, so the daemon sends them one after the other, from a thread of its own.
    io::Task<void> expire_name(uint64_t directory, std::string name);
    io::Task<void> drop_pages(uint64_t inode);
    io::Task<void> extend(uint64_t inode, uint64_t size);
    void spawn(io::Task<void> task) { background_.spawn(std::move(task)); }
    bool is_being_notified() const { return name_notifier_.used() + page_notifier_.used() > 0; }

    // Null once it has ended.
    const Caller* caller(pid_t thread) const;
    bool can_start_at_any(pid_t thread, const std::vector<uint64_t>& inodes) const;
    // As statx(2) with AT_STATX_FORCE_SYNC or else DONT_SYNC, through the thread's descriptor. Gives the size
    // that the kernel then has, or ENOENT without such a descriptor.
    io::Task<uint64_t> stat_through(pid_t thread, uint64_t inode, bool is_forced);

    Superblock superblock;
    Names names;
    std::map<pid_t, Caller*> callers;

private:
    io::TaskGroup background_;
    io::Semaphore name_notifier_{superblock.world.environment.loop, 1};
    io::Semaphore page_notifier_{superblock.world.environment.loop, 1};
    Thread daemon_{daemon_thread};
};

} // namespace nfsrdma::simulation::cluster::kernel
