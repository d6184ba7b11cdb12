// One open file: its reads, writes, syncs and locks.
#pragma once

#include "lib/core/lock.hpp"
#include "lib/core/silly_rename.hpp"
#include "lib/core/write_back.hpp"

namespace nfsrdma {

inline bool beyond_any_file(uint64_t offset, uint64_t size) {
    return offset > INT64_MAX || size > INT64_MAX - offset;
}

// An open file description. close() must end before it is destroyed.
class File : io::Pinned {
public:
    File(io::Loop& loop, Backend& backend, Opened opened, std::shared_ptr<WriteBack> write_back,
         std::unique_ptr<SillyRenames::Hold> hold, bool write_through);

    const FileHandle& handle() const { return open_->handle; }
    OpenFile& state() const { return *open_; }
    const std::shared_ptr<WriteBack>& write_back() const { return write_back_; }
    // As of the open.
    const Attributes& attributes() const { return attributes_; }

    // Short only at the end of the file.
    io::Task<size_t> read(uint64_t offset, io::Payload destination);
    // As WriteBack::write(), unless the file was opened for synchronous writes.
    io::Task<void> write(uint64_t offset, io::Payload source, io::Buffer owner = {});
    // Never copies, and so ends only when the data is stable.
    io::Task<void> write_through(uint64_t offset, io::Payload source);
    // commit(), and then it reports what unseen_by_sync() gives, once.
    io::Task<void> sync();
    // Ends when every earlier write to the file is stable or lost.
    io::Task<void> commit();
    // A loss of the file's data, through any open, that this one has yet to report.
    Result<void> unseen_by_sync() const { return write_back_->failures().since(cursor_.at_sync); }
    // The same, for a close by a program. A later sync still reports it.
    Result<void> report_at_close() { return write_back_->failures().report_at_close(cursor_); }
    // Once a program has been told.
    void mark_failures_seen();
    // Waits for this open's reads and writes, and makes all that was written to the file stable.
    io::Task<void> quiesce();
    // One attempt each, as for the backend.
    io::Task<void> set_lock(Lock lock, bool will_wait);
    io::Task<std::optional<Lock>> test_lock(Lock lock);
    // Waits for reads and writes in progress, and commits. It fails if data was lost, and closes even so.
    io::Task<void> close();

    // Also reports, once, the loss of an earlier write through this open.
    Result<void> check_writable(uint64_t offset, size_t size);

private:
    Backend& backend_;
    Transfer transfer_;
    std::shared_ptr<OpenFile> open_;
    Attributes attributes_;
    std::shared_ptr<WriteBack> write_back_;
    std::unique_ptr<SillyRenames::Hold> hold_;
    bool write_through_;
    ErrorSequence::Cursor cursor_;
    io::Semaphore in_progress_; // each operation holds one share, and close() takes them all
};

} // namespace nfsrdma
