// The interface to one version of NFS: operations on handles and open files, never on paths.
#pragma once

#include "lib/proto/data.hpp"
#include "lib/proto/lock.hpp"

namespace nfsrdma {

namespace rpc {
class Client;
} // namespace rpc
class ChannelOps;
struct Takeover;

struct Opened {
    std::shared_ptr<OpenContext> context;
    std::optional<Attributes> attributes; // unset if a delegation stood in for the server
    std::optional<uint32_t> rights;
    DelegationId delegation{}; // under which those two hold
};

struct Creation {
    // The protocol's verifier takes the place of the file's times, which a second call must then set.
    bool needs_verifier() const { return exclusive && !mark; }

    NewMode mode;
    bool exclusive = false;
    // An access time that no other file has. It tells a repeat of the call, after a server restart, that the
    // file which it finds is its own.
    std::optional<Time> mark;
};

// What has a name that is about to be removed or replaced, if the caller knows.
struct Victim {
    bool is_known = false;
    const NfsInode* inode = nullptr; // null for nothing
};

struct Granted {
    uint32_t rights = 0;
    Attributes attributes;
};

struct FoundAcls {
    PosixAcls acls;
    Attributes attributes;
};

struct Walked {
    Entry entry;
    size_t names = 0;
    std::optional<FileHandle> directory; // of the last name, from a backend that opens files by name
};

struct NamedRead {
    std::span<const std::string> names;
    uint64_t offset = 0;
    io::Payload destination;
    bool wants_whole_file = false; // so that one which does not fit need not be read
};

struct ReadByName {
    FileHandle handle;
    ReadReply reply;
};

// Numbered as on the wire.
enum class XattrMode : uint32_t { either = 0, create = 1, replace = 2 };

Error needs_version_4_2();

// The operations that NFSv3 lacks. Each fails with EOPNOTSUPP on a minor version that lacks it too.
class Extensions {
public:
    // Like a WRITE, it may do less, and may need a COMMIT.
    virtual io::Task<WriteReply> copy(OpenContext& from, OpenContext& to, CopyRange range) = 0;
    virtual io::Task<void> clone(OpenContext& from, OpenContext& to, CopyRange range) = 0;
    virtual io::Task<uint64_t> seek(OpenContext& file, uint64_t offset, Content content) = 0;
    virtual io::Task<void> set_space(OpenContext& file, uint64_t offset, uint64_t length,
                                     Content content) = 0;

    // Names are Linux's, with their namespace.
    virtual io::Task<std::string> get_xattr(Caller caller, const FileHandle& handle,
                                            const std::string& name) = 0;
    virtual io::Task<void> set_xattr(Caller caller, const FileHandle& handle, const std::string& name,
                                     const std::string& value, XattrMode mode) = 0;
    virtual io::Task<void> remove_xattr(Caller caller, const FileHandle& handle, const std::string& name) = 0;
    virtual io::Task<std::vector<std::string>> list_xattrs(Caller caller, const FileHandle& handle) = 0;

protected:
    ~Extensions() = default;
};

// Arguments must outlive the task. Names have been through check_name().
class Backend : io::NonMovable {
public:
    virtual ~Backend() = default;

    // Before the first open. Once unmount() has ended, the backend holds none of them.
    virtual void use_inodes(InodeTable& inodes) { inodes_ = &inodes; }
    InodeTable* inodes() const { return inodes_; }

    virtual const Entry& root() const = 0;
    virtual const Limits& limits() const = 0;
    virtual std::string version() const = 0;
    // Whether the server knows which files are open, and in what mode. If not, a plain OpenContext is an
    // open.
    virtual bool keeps_opens() const { return false; }
    // Whether only a user with a Kerberos ticket may know anything of the file.
    virtual bool needs_ticket(const FileHandle& /*handle*/) const { return false; }
    // Lets go of everything held on the server, without waiting long for one that is down.
    virtual io::Task<void> unmount() = 0;

    virtual io::Task<Attributes> get_attributes(Caller caller, const FileHandle& handle) = 0;
    // `file`, which may be null, lends its right to write.
    virtual io::Task<Attributes> set_attributes(Caller caller, const FileHandle& handle,
                                                const AttributeChanges& changes, OpenContext* file) = 0;
    virtual io::Task<Granted> access(Caller caller, const FileHandle& handle) = 0;
    virtual io::Task<std::string> read_link(Caller caller, const FileHandle& handle) = 0;
    virtual io::Task<SpaceUsage> space_usage(Caller caller, const FileHandle& handle) = 0;

    // EOPNOTSUPP once it is known that the next two can only fail with that.
    virtual Result<void> check_posix_acls() const;
    virtual io::Task<FoundAcls> get_posix_acls(Caller caller, const FileHandle& handle, bool is_directory);
    // Replaces both.
    virtual io::Task<Attributes> set_posix_acls(Caller caller, const Entry& file, const PosixAcls& acls);

    // Looks up at least one of the names in turn, and never goes past one that is not a directory.
    virtual io::Task<Walked> walk(Caller caller, const FileHandle& directory,
                                  std::span<const std::string> names) = 0;
    // By default, a lookup of "..".
    virtual io::Task<Entry> lookup_parent(Caller caller, const FileHandle& directory);
    virtual io::Task<Entry> make_node(Caller caller, const FileHandle& directory, const std::string& name,
                                      const NewNode& node) = 0;
    // A `victim` that is known is not a directory.
    virtual io::Task<void> remove(Caller caller, const FileHandle& directory, const std::string& name,
                                  bool is_directory, Victim victim) = 0;
    virtual io::Task<void> rename(Caller caller, const FileHandle& from_directory,
                                  const std::string& from_name, const FileHandle& to_directory,
                                  const std::string& to_name, Victim victim) = 0;
    virtual io::Task<Attributes> link(Caller caller, const FileHandle& handle, const FileHandle& directory,
                                      const std::string& name) = 0;
    virtual io::Task<DirectoryPage> read_directory(Caller caller, const FileHandle& directory,
                                                   const DirectoryCursor& cursor, bool with_details) = 0;

    // The server is not asked while the file has the delegation under which the open is known to be
    // permitted.
    virtual io::Task<Opened> open(rpc::SharedCredential credential, NfsInodeRef inode, OpenMode mode,
                                  DelegationId permitted_under) = 0;
    // Fails if the name exists.
    virtual io::Task<Opened> create_new(rpc::SharedCredential credential, const FileHandle& directory,
                                        const std::string& name, OpenMode mode, Creation creation) = 0;
    // It may give the attributes of a file that has changed under a delegation.
    virtual io::Task<std::optional<Attributes>> close(OpenContext& file) = 0;

    // One call each, so at most max_read or max_write bytes of one stripe, and the server may do less.
    virtual io::Task<ReadReply> read(OpenContext& file, uint64_t offset, io::Payload destination) = 0;
    virtual io::Task<WriteReply> write(OpenContext& file, uint64_t offset, io::Payload source,
                                       Stability stability) = 0;
    virtual io::Task<Verifier> commit(OpenContext& file, ServerId server) = 0;
    // Looks up the names and reads, with no open.
    virtual io::Task<ReadByName> read_by_name(Caller caller, const FileHandle& directory, NamedRead read) = 0;
    // How much one call can move from there on, as far as that is known yet.
    virtual uint64_t stripe_left(const OpenContext& /*file*/, uint64_t /*offset*/) const {
        return UINT64_MAX;
    }

    // One attempt: EAGAIN on a conflict, and ENOLCK without locking. Closing `file` releases the
    // locks of each owner who first locked through it.
    virtual io::Task<void> set_lock(OpenContext& file, const FileLock& lock, bool will_wait) = 0;
    virtual io::Task<std::optional<FileLock>> test_lock(OpenContext& file, const FileLock& lock) = 0;
    virtual bool holds_locks(const OpenContext& file, const LockOwner& owner) const = 0;

    virtual DelegationId delegation_of(const NfsInode& /*inode*/) { return DelegationId::none; }

    // It runs on a worker, and so may use only what never changes.
    virtual std::unique_ptr<ChannelOps> make_channel_ops(rpc::Client& client) = 0;
    // Nothing, while only the backend itself can move the file's data safely.
    virtual std::optional<IoTarget> target_for(const OpenContext& /*file*/) const { return std::nullopt; }
    // Both before and after.
    virtual void note_write_by_channel(const OpenContext& /*file*/) {}

    // In this order, for a daemon that takes a mount over. The second comes for each open file, and asks the
    // server nothing.
    virtual io::Task<void> prepare_takeover(Takeover& /*takeover*/) { co_return {}; }
    virtual std::shared_ptr<OpenContext> inherit_open(rpc::SharedCredential credential, NfsInodeRef inode,
                                                      OpenMode mode) {
        return std::make_shared<OpenContext>(std::move(inode), std::move(credential), mode);
    }
    virtual Result<void> take_over(const Takeover& /*takeover*/) { return {}; }

    // Fails unless it is NFSv4.
    virtual Result<Extensions*> extensions() { return needs_version_4_2(); }

    io::Task<Entry> lookup(Caller caller, const FileHandle& directory, const std::string& name);
    // For a create that was sent again and found its name taken. EEXIST unless the file has the mark.
    io::Task<Entry> find_marked(Caller caller, const FileHandle& directory, const std::string& name,
                                Time mark);
    // Null unless something uses it.
    NfsInodeRef find_inode(const FileHandle& handle) const;

private:
    InodeTable* inodes_ = nullptr;
};

Result<void> check_name(std::string_view name);
Result<void> check_openable(FileType type);
bool permits(const Granted& granted, OpenMode mode);
// An exclusive create borrows the file's times for its verifier. `permissions` are for one that set no mode.
AttributeChanges after_exclusive_create(std::optional<uint32_t> permissions);

// What OpenContext::broken holds.
Error lost_lock();
// The error for a reply that decodes but cannot be true.
Error absurd_reply(const char* what);

} // namespace nfsrdma
