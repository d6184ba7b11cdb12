// What a backend sees of an inode and of its opens. The rest of an inode is lib/vfs's.
#pragma once

#include "lib/proto/posix_acl.hpp"
#include "lib/proto/stored.hpp"
#include "rpc/call.hpp"
#include "rpc/credential.hpp"
#include "rpc/io/task.hpp"

namespace nfsrdma {

using rpc::Caller;

// Tells one delegation from all others. While it lasts, nobody else can change the file or its name without
// this client hearing first.
enum class DelegationId : uint64_t { none };

struct OpenContext;

class NfsInode : public std::enable_shared_from_this<NfsInode>, io::NonMovable {
public:
    // What a backend derives from, to keep opens and a delegation.
    struct ProtocolState {};

    explicit NfsInode(const FileHandle& file) : handle(file) {}
    virtual ~NfsInode() = default;

    // Makes its buffered data stable.
    virtual io::Task<void> write_out() = 0;
    virtual bool has_unwritten() const = 0;
    // Nothing that is cached of it holds any more.
    virtual void invalidate() = 0;
    virtual void wake_lock_waiters() = 0;
    // Only a change by this client lies between the change attribute `before` and what came after. The first
    // is for a directory's entries, and the second for attributes other than the size.
    virtual void follow_entries(uint64_t before, uint64_t after) = 0;
    virtual void follow_attributes(uint64_t before, const Attributes& after) = 0;
    // Whether the second would save anything.
    virtual bool has_cached_data() const = 0;
    virtual bool has_delegated_attributes() const = 0;
    // From `known_acls`, while those can be trusted.
    virtual io::Task<PosixAcls> posix_acls(Caller caller) = 0;
    // Where it was last known to be, the likeliest first. NFSv4.0 can open a file only there.
    virtual std::vector<Place> places() const;
    // After the server has lost a lock on it. False if its opens knew that already.
    bool break_opens();

    const FileHandle handle;
    io::List<OpenContext> contexts;
    // The backend owns it, and keeps the inode alive while it is set.
    ProtocolState* protocol_state = nullptr;
    // The backend keeps a directory's in step with what it sees while it works on the entries.
    std::unique_ptr<KnownAcls> known_acls;
    // One that no kernel was told of.
    std::unique_ptr<Place> found_at;
};
using NfsInodeRef = std::shared_ptr<NfsInode>;

class InodeTable {
public:
    // Null unless something uses it.
    virtual NfsInodeRef find(const FileHandle& handle) = 0;
    // Of the attributes, it needs only the type.
    virtual NfsInodeRef find_or_add(const Entry& entry) = 0;

protected:
    ~InodeTable() = default;
};

struct OpenMode {
    bool read = false;
    bool write = false;
    bool execute = false; // asks for the right to execute instead of the right to read
};

// One open, as READ, WRITE, COMMIT and locks need it. A backend derives from it to keep its own state.
struct OpenContext : io::ListHook<>, io::NonMovable {
    OpenContext(NfsInodeRef opened, rpc::SharedCredential opener, OpenMode open_mode)
        : inode(std::move(opened)), handle(inode->handle), credential(std::move(opener)), mode(open_mode) {
        inode->contexts.push_back(*this);
    }
    virtual ~OpenContext() { unlink(); }

    Caller caller() const { return {credential.get()}; }
    void mark_broken();

    const NfsInodeRef inode;
    const FileHandle& handle;
    const rpc::SharedCredential credential;
    const OpenMode mode;
    // Set for good once the server has lost a lock on the file.
    std::optional<Error> broken;
    // A loss of what was written through it, until its next write has reported that.
    Result<void> write_error;
    // It has asked for a lock, and has not been closed since.
    bool may_hold_locks = false;
    // The server says when a lock that was refused may be free.
    bool hears_of_unlocks = false;
    // Set while the open is in a ledger, where other records name it by this key.
    rpc::Ledger* ledger = nullptr;
    uint64_t key = 0;

private:
    stored::Record breakage_;
};

} // namespace nfsrdma
