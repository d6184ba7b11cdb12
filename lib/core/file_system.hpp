// POSIX file operations on a backend, kept consistent with the data that is still being written back.
#pragma once

#include "lib/core/lock_wait.hpp"
#include "lib/core/options.hpp"
#include "lib/core/write_back.hpp"

namespace nfsrdma {

// An open file description. close() must end before it is destroyed.
class File : io::Pinned {
public:
    File(io::Loop& loop, Backend& backend, Opened opened, std::shared_ptr<WriteBack> write_back,
         bool write_through);

    const FileHandle& handle() const { return open_->handle; }
    OpenFile& state() const { return *open_; }
    const std::shared_ptr<WriteBack>& write_back() const { return write_back_; }
    // As of the open.
    const Attributes& attributes() const { return attributes_; }

    // Short only at the end of the file.
    io::Task<size_t> read(uint64_t offset, io::Payload destination);
    // Buffered unless the file was opened for synchronous writes. `owner` is as for WriteBack::write().
    io::Task<void> write(uint64_t offset, io::Payload source, io::Buffer owner = {});
    // Never copies, and so ends only when the data is stable.
    io::Task<void> write_through(uint64_t offset, io::Payload source);
    // Fails if any buffered write to the file has failed since the open or the last sync.
    io::Task<void> sync();
    // One attempt each, as for the backend.
    io::Task<void> set_lock(Lock lock, bool will_wait);
    io::Task<std::optional<Lock>> test_lock(Lock lock);
    // Waits for reads and writes in progress, and syncs. The file is closed even if that fails.
    io::Task<void> close();

    // Also reports, once, a buffered write that has failed.
    Result<void> check_writable(uint64_t offset, size_t size);

private:
    Result<void> unreported_failure(uint64_t& reported) const;

    Backend& backend_;
    Transfer transfer_;
    std::shared_ptr<OpenFile> open_;
    Attributes attributes_;
    std::shared_ptr<WriteBack> write_back_;
    bool write_through_;
    // Apart, so that a write which reports a failure does not hide it from the next sync.
    uint64_t failures_told_to_write_;
    uint64_t failures_told_to_sync_;
    io::Semaphore in_progress_;
};

class FileSystem final : Backend::Observer, io::Pinned {
public:
    FileSystem(rpc::Environment& environment, Backend& backend, const Options& options);

    // For operations that buffered data cannot affect.
    Backend& backend() const { return backend_; }
    Result<void> check_writable() const;

    io::Task<Attributes> get_attributes(Caller caller, const FileHandle& handle);
    io::Task<Attributes> set_attributes(Caller caller, const FileHandle& handle,
                                        const AttributeChanges& changes, OpenFile* file);

    // For attributes that came with another reply: take now() before asking. False if they should not be
    // cached.
    Moment now() { return write_backs_.now(); }
    bool reconcile(const FileHandle& handle, Attributes& attributes, Moment asked) const;

    // Whether the server has had all our writes to the file since `asked`.
    bool was_settled(const FileHandle& handle, Moment asked) const;
    // Those two know only of files that are open. If this is true, one that was closed meanwhile may be
    // another.
    bool has_forgotten_writes(Moment asked) const { return write_backs_.has_forgotten_writes(asked); }

    // `flags` are open(2)'s.
    io::Task<std::unique_ptr<File>> open(rpc::SharedCredential credential, const FileHandle& handle,
                                         int flags, bool to_execute = false);
    io::Task<std::unique_ptr<File>> create(rpc::SharedCredential credential, const FileHandle& directory,
                                           const std::string& name, int flags, uint32_t permissions);

    io::TaskGroup& background() { return write_backs_.background(); }
    io::Task<void> drain() { return write_backs_.drain(); }
    size_t unstable_bytes() const { return write_backs_.bytes_held(); }

    // For a cache above: the server no longer promises that the file stays as it is.
    std::function<void(const FileHandle&)> on_file_at_risk;
    io::List<LockWait> lock_waits;

private:
    io::Task<void> write_out(const FileHandle& handle) override;
    bool has_unwritten(const FileHandle& handle) const override;
    void on_cache_void(const FileHandle& handle) override;
    void on_lock_released(const FileHandle& handle) override;

    io::Task<std::unique_ptr<File>> finish_open(Opened opened, int flags, Moment asked);

    rpc::Environment& environment_;
    Backend& backend_;
    bool read_only_;
    bool synchronous_;
    WriteBackSet write_backs_;
};

} // namespace nfsrdma
