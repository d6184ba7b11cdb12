// The interface to one version of NFS: operations on handles and open files, never on paths.
#pragma once

#include "lib/core/attributes.hpp"
#include "lib/core/lock.hpp"
#include "rpc/call.hpp"
#include "rpc/io/task.hpp"

namespace nfsrdma {

namespace rpc {
class Client;
} // namespace rpc
class Carrier;

using rpc::Caller;

inline constexpr size_t max_name_length = 255;
inline constexpr size_t max_link_length = 4096;

struct OpenMode {
    bool read = false;
    bool write = false;
    bool execute = false; // asks for the right to execute instead of the right to read
};

// All that READ, WRITE and COMMIT need. A backend derives from it to keep its own state.
struct OpenFile {
    OpenFile(const FileHandle& file, rpc::SharedCredential opener, OpenMode open_mode)
        : handle(file), credential(std::move(opener)), mode(open_mode) {}
    OpenFile(const OpenFile&) = delete;
    OpenFile& operator=(const OpenFile&) = delete;
    virtual ~OpenFile() = default;

    Caller caller() const { return {credential.get()}; }

    const FileHandle handle;
    const rpc::SharedCredential credential;
    const OpenMode mode;
    // Set for good once the server has lost a lock on the file.
    std::optional<Error> broken;
    // The server says when a lock that was refused may be free.
    bool hears_of_unlocks = false;
};

struct Opened {
    std::shared_ptr<OpenFile> file;
    Attributes attributes;
    bool created = false;
};

struct Creation {
    uint32_t permissions = 0;
    bool exclusive = false;
};

struct Granted {
    uint32_t rights = 0;
    Attributes attributes;
};

struct Walked {
    Entry entry;
    size_t names = 0;
};

struct ReadReply {
    size_t count = 0;
    bool at_end = false;
};

enum class Stability : uint32_t { unstable = 0, data_sync = 1, file_sync = 2 };

struct WriteReply {
    size_t count = 0;
    Stability stability = Stability::unstable;
    Verifier verifier{};
};

struct ReadByName {
    FileHandle handle;
    ReadReply reply;
};

struct CopyRange {
    uint64_t from = 0;
    uint64_t to = 0;
    uint64_t length = 0;
};

// Numbered as on the wire.
enum class Content : uint32_t { data = 0, hole = 1 };
enum class XattrMode : uint32_t { either = 0, create = 1, replace = 2 };

struct Limits {
    size_t max_read = 0;
    size_t max_write = 0;
    size_t max_name = max_name_length;

    // With the reply's headers, a page of a listing fits a 64 KiB Reply chunk.
    uint32_t listing_bytes() const {
        return static_cast<uint32_t>(std::clamp(max_read, size_t{4} << 10, size_t{60} << 10));
    }
};

// All that a carrier needs for a READ or WRITE. It uses only the file's constant members.
struct Ticket {
    const OpenFile* file = nullptr;
    std::array<std::byte, 12> state{};
};

// What the server has granted one carrier. NFSv3 needs nothing.
struct Admission {
    std::array<std::byte, 16> session{};
    uint32_t slots = 0;
};

class DataPath : io::Pinned {
public:
    // One call each, so at most max_read or max_write bytes, and the server may do less.
    virtual io::Task<ReadReply> read(OpenFile& file, uint64_t offset, io::Payload destination) = 0;
    virtual io::Task<WriteReply> write(OpenFile& file, uint64_t offset, io::Payload source,
                                       Stability stability) = 0;

protected:
    ~DataPath() = default;
};

// Less is not worth handing to another thread.
inline constexpr size_t least_bulk = size_t{64} << 10;

// Arguments must outlive the task. Names have been through check_name().
class Backend : public DataPath {
public:
    // What a backend needs of whoever caches above it. By default nobody does.
    class Observer {
    public:
        virtual ~Observer() = default;
        // Makes the file's buffered data stable.
        virtual io::Task<void> write_out(const FileHandle& /*handle*/) { co_return {}; }
        virtual bool has_unwritten(const FileHandle& /*handle*/) const { return false; }
        // Someone else may be about to change the file.
        virtual void on_cache_void(const FileHandle& /*handle*/) {}
        virtual void on_lock_released(const FileHandle& /*handle*/) {}
    };

    virtual ~Backend() = default;

    void observe(Observer& observer) { observer_ = &observer; }
    Observer& observer() const { return *observer_; }

    void send_bulk_through(DataPath& path) { bulk_ = &path; }
    DataPath& path_for(size_t size) { return size >= least_bulk ? *bulk_ : *this; }

    // READs and WRITEs that have succeeded, as a sign of progress.
    uint64_t transfers = 0;

    virtual const Entry& root() const = 0;
    virtual const Limits& limits() const = 0;
    virtual std::string version() const = 0;
    // Lets go of everything held on the server, without waiting long for one that is down.
    virtual io::Task<void> unmount() = 0;

    virtual io::Task<Attributes> get_attributes(Caller caller, const FileHandle& handle) = 0;
    // `file`, which may be null, lends its right to write.
    virtual io::Task<Attributes> set_attributes(Caller caller, const FileHandle& handle,
                                                const AttributeChanges& changes, OpenFile* file) = 0;
    virtual io::Task<Granted> access(Caller caller, const FileHandle& handle) = 0;
    virtual io::Task<std::string> read_link(Caller caller, const FileHandle& handle) = 0;
    virtual io::Task<SpaceUsage> space_usage(Caller caller, const FileHandle& handle) = 0;

    // Looks up at least one of the names in turn, and never goes past one that is not a directory.
    virtual io::Task<Walked> walk(Caller caller, const FileHandle& directory,
                                  std::span<const std::string> names) = 0;
    virtual io::Task<Entry> make_node(Caller caller, const FileHandle& directory, const std::string& name,
                                      const NewNode& node) = 0;
    virtual io::Task<void> remove(Caller caller, const FileHandle& directory, const std::string& name,
                                  bool is_directory) = 0;
    virtual io::Task<void> rename(Caller caller, const FileHandle& from_directory,
                                  const std::string& from_name, const FileHandle& to_directory,
                                  const std::string& to_name) = 0;
    virtual io::Task<Attributes> link(Caller caller, const FileHandle& handle, const FileHandle& directory,
                                      const std::string& name) = 0;
    virtual io::Task<DirectoryPage> read_directory(Caller caller, const FileHandle& directory,
                                                   const DirectoryCursor& cursor, bool with_details) = 0;

    virtual io::Task<Opened> open(rpc::SharedCredential credential, const FileHandle& handle,
                                  OpenMode mode) = 0;
    // Fails if the name exists.
    virtual io::Task<Opened> create_new(rpc::SharedCredential credential, const FileHandle& directory,
                                        const std::string& name, OpenMode mode, Creation creation) = 0;
    virtual io::Task<void> close(OpenFile& file) = 0;
    virtual io::Task<Verifier> commit(OpenFile& file) = 0;

    // One attempt: EAGAIN on a conflict, and ENOLCK without locking. Closing `file` releases the
    // locks of each owner who first locked through it.
    virtual io::Task<void> set_lock(OpenFile& file, const Lock& lock, bool will_wait) = 0;
    virtual io::Task<std::optional<Lock>> test_lock(OpenFile& file, const Lock& lock) = 0;
    virtual bool holds_locks(const OpenFile& file, const LockOwner& owner) const = 0;

    // The rest is optional, and fails with EOPNOTSUPP unless it says otherwise.

    // While true, nobody else can change the file or its name without this client hearing first.
    virtual bool is_delegated(const FileHandle& /*handle*/) { return false; }
    // Looks up the names and reads from the start of the file, all in one call.
    virtual io::Task<ReadByName> read_by_name(Caller caller, const FileHandle& directory,
                                              std::span<const std::string> names, io::Payload destination);
    // Like a WRITE, it may do less, and may need a COMMIT.
    virtual io::Task<WriteReply> copy(OpenFile& from, OpenFile& to, CopyRange range);
    virtual io::Task<void> clone(OpenFile& from, OpenFile& to, CopyRange range);
    virtual io::Task<uint64_t> seek(OpenFile& file, uint64_t offset, Content content);
    virtual io::Task<void> set_space(OpenFile& file, uint64_t offset, uint64_t length, Content content);

    // For further threads. The first runs on the carrier's, and so may use only what never changes.
    virtual std::unique_ptr<Carrier> make_carrier(rpc::Client& client) const = 0;
    // In place of the carrier's `former` one.
    virtual io::Task<Admission> admit_carrier(Admission former, io::TimePoint /*deadline*/) {
        co_return former;
    }
    // Nothing, while only the backend itself can move the file's data safely.
    virtual std::optional<Ticket> ticket_for(const OpenFile& /*file*/) const { return std::nullopt; }
    // Both before and after.
    virtual void note_carried_write(const FileHandle& /*handle*/) {}

    // Names are Linux's, with their namespace.
    virtual bool has_xattrs() const { return false; }
    virtual io::Task<std::string> get_xattr(Caller caller, const FileHandle& handle, const std::string& name);
    virtual io::Task<void> set_xattr(Caller caller, const FileHandle& handle, const std::string& name,
                                     const std::string& value, XattrMode mode);
    virtual io::Task<void> remove_xattr(Caller caller, const FileHandle& handle, const std::string& name);
    virtual io::Task<std::vector<std::string>> list_xattrs(Caller caller, const FileHandle& handle);

    io::Task<Entry> lookup(Caller caller, const FileHandle& directory, const std::string& name);
    // Opens the file that is there unless `creation` is exclusive. Fails with ELOOP on a symbolic link.
    io::Task<Opened> create(rpc::SharedCredential credential, const FileHandle& directory,
                            const std::string& name, OpenMode mode, Creation creation);

private:
    Observer nobody_;
    Observer* observer_ = &nobody_;
    DataPath* bulk_ = this;
};

Result<void> check_name(std::string_view name);
Result<void> check_openable(FileType type);
// From setxattr(2)'s flags.
Result<XattrMode> xattr_mode_of(int flags);
bool permits(const Granted& granted, OpenMode mode);
// An exclusive create borrows the file's times for its verifier, and may not have set the mode.
AttributeChanges after_exclusive_create(const Creation& creation);

Error needs_version_4_2();
// What OpenFile::broken holds.
Error lost_lock();
// The error for a reply that decodes but cannot be true.
Error absurd_reply(const char* what);

} // namespace nfsrdma
