// Opening files and their attributes, kept consistent with the data that is still being written back.
#pragma once

#include "lib/core/file.hpp"
#include "lib/core/lock_wait.hpp"
#include "lib/core/name_locks.hpp"
#include "lib/core/options.hpp"

namespace nfsrdma {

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

    // Before a file gets another name, so that whoever sees that name sees what was written before. Fails if
    // some of that was lost and no sync has said so.
    io::Task<void> flush(const FileHandle& handle);
    // The same for whatever has this name, which may be a directory with written files below it.
    io::Task<void> flush(Caller caller, const FileHandle& directory, const std::string& name);

    NameLocks& name_locks() { return name_locks_; }
    SillyRenames& silly_renames() { return silly_renames_; }

    io::TaskGroup& background() { return write_backs_.background(); }
    io::Task<void> drain() { return write_backs_.drain(); }
    size_t unstable_bytes() const { return write_backs_.bytes_held(); }

    uint64_t failure_count() const { return write_backs_.failure_count(); }

    // For a cache above: the server may no longer have what was read from the file, or written to it.
    std::function<void(const FileHandle&)> on_file_at_risk;
    io::List<LockWait> lock_waits;

private:
    io::Task<void> write_out(const FileHandle& handle) override;
    bool has_unwritten(const FileHandle& handle) const override;
    void on_cache_void(const FileHandle& handle) override;
    void on_lock_released(const FileHandle& handle) override;

    io::Task<std::unique_ptr<File>> finish_open(Opened opened, std::unique_ptr<SillyRenames::Hold>& hold,
                                                int flags, Moment asked);
    io::Task<void> check_may_truncate(Caller caller, const FileHandle& handle);

    rpc::Environment& environment_;
    Backend& backend_;
    bool read_only_;
    bool synchronous_;
    WriteBackSet write_backs_;
    NameLocks name_locks_;
    SillyRenames silly_renames_;
};

} // namespace nfsrdma
