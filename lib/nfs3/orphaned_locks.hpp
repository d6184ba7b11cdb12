// Frees the NFSv3 locks that nobody is left to unlock: those of this host's dead clients, and those of this
// client's former owners that the server may still hold.
//
// Each owner is unlocked by name. NLM's FREE_ALL, or a notice from a status monitor, would also free the
// locks of the kernel's client and of every other at this address.
#pragma once

#include "lib/nfs3/lock_journal.hpp"
#include "lib/nfs3/nlm_link.hpp"

namespace nfsrdma::nfs3 {

class OrphanedLocks : io::NonMovable {
public:
    OrphanedLocks(rpc::Environment& environment, rpc::Client& nfs, Options options);

    // Must come before the owner's first LOCK is sent on `link`.
    Result<JournalEntry> record(const nlm::Link& link, const OpenContext& file, int32_t process);
    std::vector<JournalEntry> inherit(const std::string& folder) { return journal_.inherit(folder); }
    // Unlocks the owner now and then, until that has succeeded at `doubt_ends` or later.
    void adopt(JournalEntry entry, io::TimePoint doubt_ends);

    // Unlocks what dead clients held on this mount's server, unless that has only just been done.
    io::Task<void> sweep();
    void sweep_in_background() { tasks_.spawn(sweep()); }
    uint64_t owners_unlocked() const { return owners_unlocked_; }

    void abort() { ending_.expire(); }
    // Allows a moment for what is under way. The rest stays in the journal, for the next client.
    io::Task<void> stop();

private:
    struct Orphan {
        JournalEntry entry;
        io::TimePoint doubt_ends;
    };
    // To the lock manager, from the address that took the lock.
    struct Route {
        io::Address server, source;
        std::unique_ptr<nlm::Link> link; // null once it has failed
    };
    using Routes = std::list<Route>;

    bool is_for_this_server(const LockRecord& record);
    io::Task<bool> unlock(Routes& routes, const LockRecord& record);
    io::Task<void> unlock_adopted();
    io::Task<void> unlock_dead_clients();
    io::Task<void> keep_unlocking_adopted();

    rpc::Environment& environment_;
    rpc::Client& nfs_;
    const Options options_;
    const uint64_t network_namespace_;
    LockJournal journal_;
    std::list<Orphan> adopted_;
    io::Semaphore turn_; // of a sweep
    io::TimePoint next_sweep_;
    uint64_t owners_unlocked_ = 0;
    bool is_unlocking_adopted_ = false;
    bool must_stop_ = false;
    io::Condition stopping_;
    io::Cancellation ending_;
    io::TaskGroup tasks_;
};

} // namespace nfsrdma::nfs3
