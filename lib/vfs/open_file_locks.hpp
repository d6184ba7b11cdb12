// An open file's flock and its OFD locks have one owner on the server, as on Linux's client, so they never
// wait for each other. Here they are kept apart, so that giving up one kind leaves the other in force.
#pragma once

#include "lib/proto/takeover.hpp"
#include "rpc/io/sync.hpp"

namespace nfsrdma {
class Backend;
}

namespace nfsrdma::vfs {

class OpenFileLocks : io::NonMovable {
public:
    OpenFileLocks(io::Loop& loop, Backend& backend, OpenContext& context)
        : backend_(backend), context_(context), turn_(loop, 1) {
        context.may_hold_locks = true;
    }
    ~OpenFileLocks() { context_.may_hold_locks = false; }

    // One attempt: EAGAIN on a conflict.
    io::Task<void> set(FileLock lock, bool will_wait);
    // For a process whose locks have gone through another open file.
    void forget(const LockOwner& owner) { ranges_.erase(owner); }
    void inherit(const Takeover& takeover, const stored::FileLocks& kept);

private:
    struct Held {
        LockRanges ranges;
        stored::Record record;
    };

    LockRanges& ranges_of(const LockOwner& owner);
    void note_flock(const FileLock& lock);
    io::Task<void> set_range(const FileLock& lock, bool will_wait);
    io::Task<void> set_flock(const FileLock& lock, bool will_wait);
    io::Task<void> send_around_ranges(const FileLock& flock, bool will_wait);

    Backend& backend_;
    OpenContext& context_;
    io::Semaphore turn_;
    FileLock flock_;
    stored::Record flock_record_;
    // Of every owner, since only a flock shows which of them is the open file.
    std::map<LockOwner, Held> ranges_;
};

} // namespace nfsrdma::vfs
