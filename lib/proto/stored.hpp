// What a mount's daemon keeps in its ledger. A daemon of another release reads this at an upgrade, so any
// change here needs a new version in `format`, and a reader for the old one.
#pragma once

#include "lib/proto/attributes.hpp"
#include "rpc/credential.hpp"
#include "rpc/ledger.hpp"

namespace nfsrdma::stored {

inline constexpr std::string_view format = "nfsrdma-ledger 1";

using Record = rpc::Ledger::Record;
using Text = xdr::String<rpc::Ledger::largest_record>;

enum class Kind : uint8_t {
    connection = 1,
    node,
    forgotten_nodes,
    ticket_cache,
    listing,
    cookies,
    retry,
    unanswered,
    parked,
    open_file,
    broken_open,
    losses,
    silly_name,
    file_locks,
    lock_change,
    junction,
    client_id,
    open_state,
    delegation,
    lock_state,
    lock_journal,
    lock_manager,
    lock_holder,
};

struct Handle {
    FileHandle value;
    XDR_FIELDS { codec(self.value.server, self.value); }
};

struct User {
    static User of(const rpc::Credential& credential) {
        const rpc::Identity& identity = credential.identity();
        return {credential.flavor(), identity.uid, identity.gid, {identity.groups}};
    }
    rpc::SharedCredential credential() const {
        return std::make_shared<rpc::Credential>(flavor, rpc::Identity{uid, gid, groups.items});
    }

    rpc::AuthFlavor flavor = rpc::AuthFlavor::sys;
    uint32_t uid = 0, gid = 0;
    xdr::Array<uint32_t, rpc::Credential::max_groups> groups;
    XDR_FIELDS { codec(self.flavor, self.uid, self.gid, self.groups); }
};

// fuse/

struct Connection {
    static constexpr Kind kind = Kind::connection;
    Text offer; // the body of the kernel's INIT
    Handle root;
    bool is_synchronous = false;
    XDR_FIELDS { codec(self.offer, self.root, self.is_synchronous); }
};

// An inode that the kernel has, or may have.
struct Node {
    static constexpr Kind kind = Kind::node;
    static constexpr size_t most_names = 32;
    struct Name {
        uint64_t directory = 0;
        xdr::String<max_name_length> name;
        XDR_FIELDS { codec(self.directory, self.name); }
    };
    uint64_t id = 0, lookups = 0;
    Handle handle;
    FileType type = FileType::regular;
    uint32_t permissions = 0, links = 0, uid = 0, gid = 0;
    uint64_t fsid = 0, fileid = 0;
    bool was_entered = false, is_exposed = false;
    xdr::Array<Name, most_names> names; // the latest first
    XDR_FIELDS {
        codec(self.id, self.lookups, self.handle, self.type, self.permissions, self.links, self.uid,
              self.gid);
        codec(self.fsid, self.fileid, self.was_entered, self.is_exposed, self.names);
    }
};

struct ForgottenNodes {
    static constexpr Kind kind = Kind::forgotten_nodes;
    struct Item {
        uint64_t id = 0;
        Handle handle;
        XDR_FIELDS { codec(self.id, self.handle); }
    };
    xdr::Chain<Item> items;
    XDR_FIELDS { codec(self.items); }
};

// Where the Kerberos tickets of a file's opener were found. The process that named the place may have ended.
struct TicketCache {
    static constexpr Kind kind = Kind::ticket_cache;
    uint64_t open = 0;
    uint32_t uid = 0;
    Text name;
    XDR_FIELDS { codec(self.open, self.uid, self.name); }
};

struct Listing {
    static constexpr Kind kind = Kind::listing;
    uint64_t key = 0; // the kernel's `fh`
    uint64_t node = 0;
    User user;
    uint64_t offsets = 0; // the key of its Cookies, or 0
    XDR_FIELDS { codec(self.key, self.node, self.user, self.offsets); }
};

// The next of a listing's offsets.
struct Cookies {
    static constexpr Kind kind = Kind::cookies;
    static constexpr size_t most = 1020;
    uint64_t key = 0;
    xdr::Array<uint64_t, most> cookies;
    XDR_FIELDS { codec(self.key, self.cookies); }
};

struct Retry {
    static constexpr Kind kind = Kind::retry;
    int32_t thread = 0;
    std::optional<Handle> file;
    bool may_be_open = false, was_looked_up = false;
    XDR_FIELDS { codec(self.thread, self.file, self.may_be_open, self.was_looked_up); }
};

// A request in progress, where the kernel cannot send it again.
struct Unanswered {
    static constexpr Kind kind = Kind::unanswered;
    std::array<std::byte, 64> start{}; // as the kernel wrote it
    XDR_FIELDS { codec(self.start); }
};

// The next piece of the requests that were read during a hand-over, and not begun.
struct Parked {
    static constexpr Kind kind = Kind::parked;
    static constexpr size_t most = 15'000;
    xdr::String<most> bytes;
    XDR_FIELDS { codec(self.bytes); }
};

// lib/vfs/

struct OpenFile {
    static constexpr Kind kind = Kind::open_file;
    uint64_t key = 0; // the kernel's `fh`
    Handle handle;
    User user;
    bool reads = false, writes = false, executes = false, is_synchronous = false, has_lost_data = false;
    uint64_t seen_at_sync = 0, seen_at_close = 0, inherited = 0; // of its file's Losses
    XDR_FIELDS {
        codec(self.key, self.handle, self.user, self.reads, self.writes, self.executes, self.is_synchronous);
        codec(self.has_lost_data, self.seen_at_sync, self.seen_at_close, self.inherited);
    }
};

// The server has lost a lock on that open's file.
struct BrokenOpen {
    static constexpr Kind kind = Kind::broken_open;
    uint64_t open = 0;
    XDR_FIELDS { codec(self.open); }
};

// The losses of a file's data, and whether its daemon's death would be one more.
struct Losses {
    static constexpr Kind kind = Kind::losses;
    Handle handle;
    bool holds_data = false;
    uint64_t count = 0, seen = 0, told_to_heir = 0;
    int32_t last_error = 0;
    XDR_FIELDS {
        codec(self.handle, self.holds_data, self.count, self.seen, self.told_to_heir, self.last_error);
    }
};

struct SillyName {
    static constexpr Kind kind = Kind::silly_name;
    Handle file, directory;
    xdr::String<max_name_length> name;
    User user;
    bool is_in_doubt = false;
    XDR_FIELDS { codec(self.file, self.directory, self.name, self.user, self.is_in_doubt); }
};

struct Lock {
    uint32_t type = 0;
    uint64_t start = 0, end = 0, owner = 0;
    int32_t pid = 0;
    bool is_flock = false;
    XDR_FIELDS { codec(self.type, self.start, self.end, self.owner, self.pid, self.is_flock); }
};

// An open file's flock, or the key of one owner's ranges in it.
struct FileLocks {
    static constexpr Kind kind = Kind::file_locks;
    uint64_t open = 0;
    Lock lock;
    uint64_t ranges = 0;
    XDR_FIELDS { codec(self.open, self.lock, self.ranges); }
};

// Applied in their order, those with one key give one owner's ranges.
struct LockChange {
    static constexpr Kind kind = Kind::lock_change;
    uint64_t key = 0;
    Lock lock;
    XDR_FIELDS { codec(self.key, self.lock); }
};

// lib/client/

// Where the server with this number was first reached.
struct Junction {
    static constexpr Kind kind = Kind::junction;
    ReferredServer server{};
    Handle directory;
    xdr::String<max_name_length> name;
    bool is_referral = false;
    User user;
    Text host;
    uint32_t port = 0;
    XDR_FIELDS {
        codec(self.server, self.directory, self.name, self.is_referral, self.user, self.host, self.port);
    }
};

// lib/nfs4/

using StateId = std::array<std::byte, 16>; // as in memory

struct Seqid {
    uint32_t sure = 0, unsure = 0;
    XDR_FIELDS { codec(self.sure, self.unsure); }
};

struct ClientId {
    static constexpr Kind kind = Kind::client_id;
    ReferredServer server{};
    Text owner;
    Verifier incarnation{};
    uint64_t client_id = 0;
    uint32_t creation_sequence = 0, creations_in_doubt = 0;
    bool is_new = false; // the stateids are still those of the client id before it
    xdr::Chain<std::array<std::byte, 16>> sessions;
    XDR_FIELDS {
        codec(self.server, self.owner, self.incarnation, self.client_id, self.creation_sequence);
        codec(self.creations_in_doubt, self.is_new, self.sessions);
    }
};

struct OpenState {
    static constexpr Kind kind = Kind::open_state;
    Handle handle;
    User user;
    StateId stateid{};
    uint32_t granted = 0;
    Text owner;
    Seqid seqid;
    XDR_FIELDS { codec(self.handle, self.user, self.stateid, self.granted, self.owner, self.seqid); }
};

struct Delegation {
    static constexpr Kind kind = Kind::delegation;
    Handle handle;
    User user;
    StateId stateid{};
    uint32_t share = 0;
    bool is_returning = false;
    XDR_FIELDS { codec(self.handle, self.user, self.stateid, self.share, self.is_returning); }
};

struct LockState {
    static constexpr Kind kind = Kind::lock_state;
    Handle handle;
    User user;
    uint64_t open = 0; // through which it was taken
    bool reads = false, writes = false;
    uint64_t owner = 0, serial = 0;
    Seqid seqid;
    std::optional<StateId> stateid;
    bool is_half_reclaimed = false;
    uint64_t ranges = 0;
    xdr::Chain<Lock> unanswered;
    XDR_FIELDS {
        codec(self.handle, self.user, self.open, self.reads, self.writes, self.owner, self.serial,
              self.seqid);
        codec(self.stateid, self.is_half_reclaimed, self.ranges, self.unanswered);
    }
};

// lib/nfs3/

struct LockJournal {
    static constexpr Kind kind = Kind::lock_journal;
    Text folder;
    XDR_FIELDS { codec(self.folder); }
};

struct LockManager {
    static constexpr Kind kind = Kind::lock_manager;
    std::optional<Verifier> boot;
    bool must_reclaim = false;
    XDR_FIELDS { codec(self.boot, self.must_reclaim); }
};

struct LockHolder {
    static constexpr Kind kind = Kind::lock_holder;
    uint64_t open = 0; // through which it first locked
    uint64_t owner = 0;
    int32_t process = 0;
    uint64_t ranges = 0;
    xdr::Chain<Lock> unanswered;
    XDR_FIELDS { codec(self.open, self.owner, self.process, self.ranges, self.unanswered); }
};

} // namespace nfsrdma::stored
