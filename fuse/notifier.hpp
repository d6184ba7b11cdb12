// Sends the kernel its notifications. Whatever can wait for a request runs on threads of its own.
#pragma once

#include "fuse/connection.hpp"
#include "fuse/job_queue.hpp"
#include "fuse/waiting_notices.hpp"

namespace nfsrdma::fuse {

class Notifier final : public vfs::KernelCache {
public:
    explicit Notifier(io::Loop& loop)
        : notices_{.loop_wakeup = loop.wakeup_descriptor()}, names_(loop), pages_(loop) {}

    Result<void> start(Connection& connection);
    // The session must go on serving until this ends.
    io::Task<void> stop();
    bool is_dropping_pages() const { return pages_.is_busy(); }

    void expire_name(const Inode& directory, const std::string& name, bool exists) override;
    io::Task<void> await_expired_names() override;
    void expire_attributes(const Inode& inode) override;
    void expire_pages(const Inode& inode) override;
    io::Task<void> drop_pages(const Inode& inode) override;
    io::Task<void> extend(const Inode& inode, uint64_t size) override;
    io::Task<void> collect_pages(const Inode& inode) override;

private:
    fuse_session* session_ = nullptr; // null unless the threads take jobs
    Connection* connection_ = nullptr;
    WaitingNotices notices_;
    // Names wait for their directory's lock, and pages for no inode's. Kept apart, pages can be awaited by a
    // request that holds one.
    JobQueue names_;
    JobQueue pages_;
};

} // namespace nfsrdma::fuse
