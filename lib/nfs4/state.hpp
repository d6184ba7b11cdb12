// What the server holds for this client. Its source files each have one kind of work: opens.cpp,
// stateids.cpp, locks.cpp, delegations.cpp, recovery.cpp, takeover.cpp and nfs40_state.cpp.
//
// Invariants:
//  1. Calls that change a file's state hold its turn, so they cannot overtake each other.
//  2. Recovery takes no turn, whose holder may be waiting for it. It runs while no call is in flight,
//     and each call takes its stateids only once it is about to be sent.
//  3. A lock that the server has lost is never taken again: the file's opens break instead.
//  4. A delegation stands in for the server only while the session is healthy.
//  5. An open that nobody uses stays on the server only for as long as a delegation that covers it.
#pragma once

#include <deque>

#include "lib/nfs4/file_wire.hpp"
#include "lib/nfs4/idmap.hpp"
#include "lib/nfs4/layout_driver.hpp"
#include "lib/nfs4/seqid.hpp"
#include "lib/nfs4/session.hpp"
#include "lib/nfs4/state_wire.hpp"

namespace nfsrdma::nfs4 {

// A server that loses one operation's state this often is broken, not restarting.
inline constexpr int max_state_faults = 8;

class State;
struct FileState;

struct OpenOwner {
    std::string identity;
    std::string name; // empty until the first OPEN
    Seqid seqid;
};

// One identity's opens of one file, which the server sees as one open owner's.
struct OpenState {
    bool is_open() const { return granted != 0; }
    // The union of the share accesses in a set of them.
    static uint32_t access_of(uint32_t shares);
    uint32_t wanted() const;
    bool is_idle() const { return is_open() && wanted() == 0; }
    bool covers(uint32_t share) const { return (access_of(granted) & share) == share; }

    rpc::SharedCredential credential;
    OpenOwner owner;
    StateId stateid;
    std::array<size_t, share_both + 1> users{}; // by share access
    uint32_t granted = 0;                       // bit N: the server has had an OPEN with share access N
    // NFSv4.0 could not open it, so what `granted` lacks is done with the anonymous stateid.
    bool is_nameless = false;
    stored::Record record;
};

// An NFSv4.0 server may keep a lock for the owner that has polled longest (RFC 7530, section 9.4).
struct WaitingOwner {
    uint64_t serial = 0;
    Seqid seqid;
};

struct Description : OpenContext {
    using OpenContext::OpenContext;
    uint32_t share() const { return (mode.read ? share_read : 0) | (mode.write ? share_write : 0); }

    std::shared_ptr<FileState> file;
    std::shared_ptr<OpenState> open;
    std::map<LockOwner, WaitingOwner> waiting_owners;
    bool is_counted = false; // among the open's users
    bool is_orphan = false;  // it only keeps the locks that a close could not give up
};

struct LockState {
    LockOwner owner;
    std::shared_ptr<OpenState> open;
    const Description* taken_through = nullptr;
    // On NFSv4.0 it makes the owner another for each file, so that the file's turn orders its calls.
    uint64_t serial = 0;
    Seqid seqid;
    std::optional<StateId> stateid;
    LockRanges ranges;
    // LOCKs that timed out before it had a stateid, and may have been granted.
    std::vector<FileLock> unanswered;
    // LOCKUs that timed out. Their ranges are still listed, so that they can be given up again.
    std::vector<FileLock> unanswered_unlocks;
    bool is_half_reclaimed = false;
    stored::Record record;
};

struct Delegation {
    StateId stateid;
    uint32_t share = 0; // what may be opened without asking
    rpc::SharedCredential credential;
    DelegationId id{};
    io::TimePoint last_used;
    bool is_returning = false;
    bool is_recalled = false; // or revoked: someone else wants the file
    bool is_modified = false;
    // As first granted, for CB_GETATTR.
    std::optional<Attributes> original;
    stored::Record record;
};

struct ByDelegation;

// It fills its inode's slot, and lives while the file is open or delegated.
struct FileState : NfsInode::ProtocolState,
                   io::ListHook<>,
                   io::ListHook<ByDelegation>,
                   std::enable_shared_from_this<FileState>,
                   io::NonMovable {
    FileState(io::Loop& loop, NfsInodeRef file);
    ~FileState() { inode->protocol_state = nullptr; }

    const NfsInodeRef inode;
    const FileHandle& handle;
    io::Semaphore turn;
    std::vector<std::shared_ptr<OpenState>> opens;
    std::map<LockOwner, std::shared_ptr<LockState>> locks;
    std::optional<Delegation> delegation;
    std::shared_ptr<FileState> held_for_delegation;
    uint64_t changes = 0; // that this client has begun or ended
    LayoutType layout_type = LayoutType::none;
    std::optional<uint64_t> file_system; // if an OPEN has told it
    std::unique_ptr<LayoutState> layout;
};

inline FileState& state_of(const OpenContext& file) {
    return *static_cast<const Description&>(file).file;
}

// Where a call names a stateid for I/O.
struct StateUse {
    OpenContext& file;
    StateId& stateid;
};

class State : io::NonMovable {
public:
    using FileRef = std::shared_ptr<FileState>;

    State(rpc::Environment& environment, Session& session, Idmap& idmap, Backend& backend);

    // opens.cpp
    // Null unless the file is open or delegated.
    FileRef find(const FileHandle& handle) const;
    io::Task<Opened> open(rpc::SharedCredential credential, NfsInodeRef inode, OpenMode mode,
                          DelegationId permitted_under);
    // Fails if the name exists.
    io::Task<Opened> create(rpc::SharedCredential credential, const FileHandle& directory,
                            const std::string& name, OpenMode mode, Creation creation);
    io::Task<std::optional<Attributes>> close(OpenContext& file);
    void follow_entries(const FileHandle& directory, const ChangeInfo& changed) const;

    // stateids.cpp
    // Opens the files again if the server has lost them.
    io::Task<void> run_io(Compound& compound, std::span<const StateUse> uses);
    // Null if the file must be opened again. A call names it in the form of Session::as_sent().
    static const StateId* stateid_for(const Description& description, bool by_lock);

    // locks.cpp
    io::Task<void> set_lock(OpenContext& file, const FileLock& lock, bool will_wait);
    io::Task<std::optional<FileLock>> test_lock(OpenContext& file, const FileLock& lock);
    static bool holds_locks(const OpenContext& file, const LockOwner& owner);

    // delegations.cpp
    bool has_delegations() const { return delegation_count_ > 0; }
    DelegationId usable_delegation(const NfsInode& inode);
    // Both before and after this client changes a file.
    void note_change(const FileHandle& handle);
    void note_names_changed() { last_granted_before_rename_ = last_granted_; }
    io::Task<void> return_delegation_of(const FileHandle& handle);
    void return_delegations(size_t keep, io::TimePoint if_unused_since = io::never);
    // For the unmount. Also waits for the closing of opens that failed, and of orphans.
    io::Task<void> await_returns();
    Status on_recall(const FileHandle& handle, const StateId& stateid);
    std::optional<Attributes> on_attributes_asked(const FileHandle& handle);

    // recovery.cpp
    void forget_stateids();
    io::Task<void> reclaim();
    io::Task<void> check_stateids();
    io::Task<void> free_stateid(StateId stateid, bool is_recovery);

    // takeover.cpp
    std::shared_ptr<OpenContext> inherit_open(const rpc::SharedCredential& credential,
                                              const NfsInodeRef& inode, OpenMode mode);
    Result<void> take_over(const Takeover& takeover);

    // Null without pNFS. It is set before the first open.
    LayoutDriver* layouts = nullptr;
    // The export's. An OPEN tells that of its file's own file system.
    LayoutType usual_layout_type = LayoutType::none;

private:
    // opens.cpp
    FileRef find_or_add(const NfsInodeRef& inode);
    std::shared_ptr<Description> describe(const FileRef& file, const rpc::SharedCredential& credential,
                                          OpenMode mode);
    // `handle` is the file's, by the time that the reply has been decoded.
    io::Task<void> run_open(Compound& compound, Op<Open>& call, OpenState& open, const FileHandle& handle,
                            bool is_recovery = false);
    static std::shared_ptr<OpenState> open_state_of(FileState& file, const rpc::SharedCredential& credential);
    static std::string owner_for(const rpc::Credential& credential);
    void forget_open(FileState& file, const std::shared_ptr<OpenState>& open);
    void accept_open(FileState& file, OpenState& open, const Op<Open>& answered);
    Bitmap attributes_at_open() const;
    void count_user(Description& description, const Op<Open>* answered);
    io::Task<Opened> open_in_turn(rpc::SharedCredential credential, const NfsInodeRef& inode, OpenMode mode,
                                  DelegationId permitted_under);
    io::Task<Opened> open_on_server(const std::shared_ptr<Description>& description);
    io::Task<Opened> open_marked(rpc::SharedCredential credential, const Entry& made, const Place& place,
                                 OpenMode mode);
    io::Task<void> reopen(FileState& file, OpenState& open, uint32_t share);

    // closes.cpp
    io::Task<void> discard(const std::shared_ptr<Description>& description);
    io::Task<std::optional<Attributes>> release(Description& description);
    io::Task<std::optional<Attributes>> narrow(FileState& file, OpenState& open);
    io::Task<void> close_idle_opens(FileRef file);

    // locks.cpp
    io::Task<void> take_lock(FileState& file, LockState& held, const FileLock& lock, bool will_wait,
                             bool reclaim);
    io::Task<void> unlock(FileState& file, LockState& held, const FileLock& lock);
    std::shared_ptr<Description> make_orphan(const FileRef& file, const rpc::SharedCredential& credential,
                                             OpenMode mode, io::Duration delay);
    io::Task<void> find_stateid(FileState& file, LockState& held);
    io::Task<void> unlock_all_taken_through(Description& description);
    io::Task<void> close_later(std::shared_ptr<Description> orphan, io::Duration delay);
    StateOwner wire_owner(const LockOwner& owner, uint64_t serial) const;

    // delegations.cpp
    void accept_delegation(FileState& file, const OfferedDelegation& offer, uint32_t share,
                           const rpc::SharedCredential& credential);
    void add_delegation(FileState& file, const rpc::SharedCredential& credential);
    void start_return(FileState& file);
    io::Task<void> give_back(FileRef file);
    io::Task<void> send_return(FileState& file);
    void drop_delegation(FileState& file);

    // recovery.cpp
    std::vector<FileRef> all_files();
    io::Task<void> reclaim_file(FileRef file);
    void lose_locks(FileState& file);
    void note_lost(FileState& file, const LockState& held);
    struct Suspect;
    std::vector<Suspect> all_suspects();
    io::Task<std::vector<Status>> test_stateids(std::span<const Suspect> batch);

    // takeover.cpp
    void record(const FileHandle& handle, OpenState& open, std::optional<uint32_t> granted = {}) const;
    void record_delegation(FileState& file) const;
    // `sent` is a LOCK whose answer has yet to come.
    void record(LockState& held, const FileLock* sent = nullptr) const;
    FileRef inherit_file(const FileHandle& handle);
    void inherit_delegation(const FileHandle& handle, const rpc::SharedCredential& credential,
                            const StateId& stateid, uint32_t share, bool must_return);
    void inherit_lock(const Takeover& takeover, const stored::LockState& kept);

    // nfs40_state.cpp
    OpenOwner take_owner(const std::string& identity);
    void retire_owner(OpenState& open);
    io::Task<void> confirm_open(const FileHandle& handle, OpenState& open, StateId& stateid,
                                bool is_recovery);
    io::Task<void> close_stranger(const FileState& file, const FileHandle& handle, OpenState& open,
                                  StateId stateid);
    io::Task<std::optional<Granted>> open_by_name(FileState& file, OpenState& open, uint32_t share);
    io::Task<Opened> open_without_handle(const std::shared_ptr<Description>& description);
    io::Task<void> release_lock_owner(StateOwner owner);
    io::Task<Status> test_by_reading(const FileHandle& handle, const OpenState& open, StateId stateid);

    rpc::Environment& environment_;
    Session& session_;
    Idmap& idmap_;
    Backend& backend_;
    io::List<FileState> files_;
    io::List<FileState, ByDelegation> delegated_; // least recently used first; not those being returned
    size_t delegation_count_ = 0;
    size_t returning_ = 0;
    io::Condition returned_;
    io::TaskGroup discarding_;
    // A recall can overtake the reply that grants its delegation.
    size_t opens_in_flight_ = 0;
    std::deque<StateId> recalled_early_;
    bool server_notifies_locks_ = false;
    bool is_unmounting_ = false;
    bool has_predecessor_ = false;
    uint64_t last_granted_ = 0;
    uint64_t last_granted_before_rename_ = 0;
    std::deque<OpenOwner> idle_owners_; // the latest first
    uint64_t last_owner_ = 0;
};

// For Compound::prepare, when what the call was about is gone.
Error state_is_gone();

} // namespace nfsrdma::nfs4
