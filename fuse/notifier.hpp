// Tells the kernel to drop what it has cached.
//
// The kernel may first wait for a request that the loop has yet to answer, so whatever can wait
// runs on a thread of its own. An operation that holds a lock in the kernel must not await it.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <thread>

#include "fuse/libfuse.hpp"
#include "rpc/io/sync.hpp"

namespace nfsrdma::fuse {

class Notifier : io::Pinned {
public:
    explicit Notifier(io::Loop& loop) : loop_(loop) {}

    Result<void> start(fuse_session* session);
    // The session must go on serving until this ends.
    io::Task<void> stop();

    // Since Linux 6.2 a name can be made to expire without being detached from those who use it.
    void note_can_expire_names() { can_expire_names_ = true; }
    void expire_name(fuse_ino_t directory, const std::string& name, bool exists);
    void expire_attributes(fuse_ino_t node);
    // Unless the kernel has that size already, or a larger one.
    void extend(fuse_ino_t node, uint64_t size);
    void expire_pages(fuse_ino_t node);
    // The same, but it waits until they are gone.
    io::Task<void> drop_pages(fuse_ino_t node);

private:
    struct Job {
        std::function<void()> run; // empty to end the thread
        io::Work* done = nullptr;
    };

    void queue(Job job);
    io::Task<void> queue_and_wait(std::function<void()> run);
    void work();

    io::Loop& loop_;
    fuse_session* session_ = nullptr; // null unless the thread takes jobs
    bool can_expire_names_ = false;
    std::mutex mutex_;
    std::condition_variable wakeup_;
    std::deque<Job> jobs_;
    std::thread thread_;
};

} // namespace nfsrdma::fuse
