// One open file: its reads, writes, syncs and locks.
#pragma once

#include "lib/core/lock.hpp"
#include "lib/core/write_back.hpp"

namespace nfsrdma {

inline bool beyond_any_file(uint64_t offset, uint64_t size) {
    return offset > INT64_MAX || size > INT64_MAX - offset;
}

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
    io::Semaphore in_progress_; // each operation holds one share, and close() takes them all
};

} // namespace nfsrdma
