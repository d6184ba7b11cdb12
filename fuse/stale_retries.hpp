// The callers that were told ESTALE. The kernel walks their paths again, asking at every step, but only once:
// a second ESTALE would reach the program.
#pragma once

#include "fuse/credentials.hpp"
#include "fuse/inodes.hpp"

namespace nfsrdma::fuse {

// A thread has at most one retry. Anonymous callers have one for each ESTALE, and are told apart by inode.
class StaleRetries : io::NonMovable {
public:
    struct Retry {
        io::TimePoint expiry;
        std::weak_ptr<Inode> inode; // where its walk has got to
        bool may_be_open = false;
        bool was_looked_up = false;
        // So that this client does not remove the file before the thread has reached it.
        std::unique_ptr<vfs::SillyRenames::Hold> hold;
        stored::Record record;
    };

    explicit StaleRetries(vfs::Superblock& superblock);

    // `inode` may be null.
    void begin(const Sender& sender, const InodeRef& inode, bool may_be_open);
    bool is_retrying(const Sender& sender) const { return retries_.contains(sender.thread); }
    // Under the lock of the name that led to it. Before, that led to `former`, which may be null.
    void note_found(const Sender& sender, const InodeRef& former, const InodeRef& inode);
    // Gives the sender's retry if it has led to this inode, and ends it in any case.
    std::optional<Retry> arrive(const Sender& sender, const Inode& inode);
    void end(const Sender& sender);
    void let_go_of_files();
    void inherit(const stored::Retry& kept);

private:
    Retry& add(pid_t thread, const InodeRef& inode, bool may_be_open);
    void reach(pid_t thread, Retry& retry, const InodeRef& inode) const;
    void record(pid_t thread, Retry& retry) const;
    void note_found_by_anyone(const InodeRef& former, const InodeRef& inode);
    void expire();

    vfs::Superblock& superblock_;
    io::Loop& loop_;
    std::multimap<pid_t, Retry> retries_;
    io::Timer timer_;
};

} // namespace nfsrdma::fuse
