// NFSv3's locks. No callback service runs, so a blocked lock is polled, and a lost connection is
// the only sign that the server may have restarted.
#pragma once

#include <unordered_map>

#include "lib/nfs3/orphaned_locks.hpp"
#include "lib/proto/takeover.hpp"

namespace nfsrdma::nfs3 {

class Locks : io::NonMovable {
public:
    Locks(rpc::Environment& environment, rpc::Client& nfs, const Options& options, Backend& backend);
    ~Locks() { nfs_.on_connection_lost = nullptr; }

    io::Task<void> set(OpenContext& file, const FileLock& lock, bool will_wait);
    io::Task<std::optional<FileLock>> test(OpenContext& file, const FileLock& lock);
    bool holds(const OpenContext& file, const LockOwner& owner) const;
    io::Task<void> release_all_taken_through(OpenContext& file);

    void free_those_of_dead_clients() { orphans_.sweep_in_background(); }

    bool guards(const OpenContext& file) const { return !files_.empty() && files_.contains(file.handle); }
    // After a lost connection, I/O on a locked file is held back until its locks are known to have survived.
    void guard(rpc::Call& call, const OpenContext& file) const;
    // takeover.cpp
    Result<void> take_over(const Takeover& takeover);
    // Must end before it is destroyed.
    io::Task<void> stop();

private:
    // A request that got no answer. A lock manager has no duplicate cache, so it may run after later ones.
    struct Stray {
        FileLock lock;
        io::TimePoint may_run_until;
    };
    struct Held {
        bool may_be_undone(const FileLock& lock, io::TimePoint now) const;
        bool has_nothing_in(const FileLock& lock) const;
        void note_stray(const FileLock& lock, io::TimePoint now);

        // Linux tells a host's owners apart by this alone, and the host may run other clients.
        int32_t process = 0;
        OpenContext* taken_through = nullptr;
        LockRanges ranges;
        std::optional<JournalEntry> entry; // from before its first LOCK is sent
        std::vector<Stray> strays;
        LockOwner owner;
        stored::Record record;
    };
    using Owners = std::map<LockOwner, Held>;

    int32_t new_process();
    static nlm::Question question(nlm::Action action, const FileHandle& handle, int32_t process,
                                  const FileLock& lock);
    io::Task<nlm::Answer> ask(OpenContext& file, const nlm::Question& question, bool waits_out_grace,
                              Held* changed = nullptr);
    io::Task<nlm::Answer> ask_once(OpenContext& file, const nlm::Question& question, Held* changed);
    bool may_be_undone(const OpenContext& file, const FileLock& lock) const;
    io::Task<void> set_once(OpenContext& file, const FileLock& lock, bool will_wait);
    io::Task<std::optional<FileLock>> test_once(OpenContext& file, const FileLock& lock);
    void retire(const FileHandle& handle, const LockOwner& owner, bool is_unlocked);
    io::Task<void> reclaim();
    io::Task<bool> reclaim_one(const FileHandle& handle, const Held& held, const FileLock& lock,
                               bool is_same_boot);
    io::Task<std::optional<Verifier>> boot_verifier(OpenContext& file);
    void break_opens(const FileHandle& handle);
    io::Task<void> watch();
    void note_connection_lost();
    // takeover.cpp. `sent` is a request whose answer has yet to come.
    void record(Held& held, const FileLock* sent = nullptr) const;
    void record_server();
    io::Task<void> watch_later();

    rpc::Environment& environment_;
    rpc::Client& nfs_;
    Backend& backend_;
    nlm::Link link_;
    OrphanedLocks orphans_;
    std::unordered_map<FileHandle, Owners, FileHandleHash> files_;
    io::Semaphore turn_; // guards files_ and link_
    uint64_t losses_ = 0;
    bool must_reclaim_ = false;
    bool must_ping_ = false;
    // From before the locks were taken, if anyone may COMMIT.
    std::optional<Verifier> boot_;
    bool has_asked_boot_ = false;
    // A restart since the former daemon last looked would show as a grace period.
    bool follows_closely_ = false;
    stored::Record record_;
    bool must_stop_ = false;
    io::Condition attention_;
    io::TaskGroup watching_;
};

} // namespace nfsrdma::nfs3
