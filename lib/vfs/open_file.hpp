// One open file: its reads, writes, syncs and locks, and how far it has seen its inode's errors.
#pragma once

#include "lib/io/published_target.hpp"
#include "lib/vfs/open_file_locks.hpp"
#include "lib/vfs/silly_rename.hpp"
#include "lib/vfs/write_back.hpp"

namespace nfsrdma::vfs {

// An open file description. close() must end before it is destroyed.
class OpenFile : io::NonMovable {
public:
    OpenFile(std::shared_ptr<OpenContext> context, std::unique_ptr<SillyRenames::Hold> hold, int flags);

    // From now on it is in the ledger, if there is one, and until it begins to close.
    void record_as(uint64_t key);
    // For a daemon that takes over. The last is for data that died with the former one.
    static std::unique_ptr<OpenFile> inherit(Inode& inode, const stored::OpenFile& kept);
    void inherit_locks(const Takeover& takeover, const stored::FileLocks& kept);
    void note_lost_in_crash();

    Inode& inode() const { return inode_; }
    OpenContext& context() const { return *context_; }
    const OpenMode& mode() const { return context_->mode; }

    // Short only at the end of the file.
    io::Task<size_t> read(uint64_t offset, io::Payload destination);
    // The same, if this mount still has what it wrote.
    std::optional<size_t> read_written(uint64_t offset, io::Payload destination);
    // Lets workers read by themselves, whenever nothing is buffered or locked.
    void publish_target(size_t workers);
    // Null before that.
    PublishedTarget* published_target() const { return published_.get(); }

    // As WriteBack::write(), unless the file was opened for synchronous writes.
    io::Task<void> write(uint64_t offset, io::Payload source, io::Buffer owner = {}) {
        return store(offset, source, std::move(owner), false);
    }
    // Never copies, and so ends only when the data is stable.
    io::Task<void> write_through(uint64_t offset, io::Payload source) {
        return store(offset, source, {}, true);
    }
    // One of those two, at the inode's size, which it gives.
    io::Task<uint64_t> append(io::Payload source, io::Buffer owner, bool writes_through);
    // Also reports, once, the loss of an earlier write through this open.
    Result<void> check_writable(uint64_t offset, size_t size);
    void spare_next_write() { context_->write_error = {}; }

    // Ends when every earlier write to the file is stable or lost.
    io::Task<void> commit();
    // commit(), and then it reports what unseen_by_sync() gives, once.
    io::Task<void> sync();
    // For a close by a program, of any copy of its descriptor. A later sync still reports a loss.
    io::Task<void> flush();
    // A loss of the file's data, through any open, that this one has yet to report.
    Result<void> unseen_by_sync() const { return write_back_->errors().since(cursor_.at_sync); }
    // Once a program has been told.
    void mark_errors_seen();
    // Unlike a sync, this goes on failing.
    Result<void> lost_since_open() const { return write_back_->errors().since(errors_at_open_); }
    // As if it had been opened just now, and had inherited nothing.
    void forget_errors();
    // Waits for this open's reads and writes, and makes all that was written to the file stable.
    io::Task<void> quiesce();

    // One attempt each: EAGAIN on a conflict.
    io::Task<void> set_lock(FileLock lock, bool will_wait);
    io::Task<std::optional<FileLock>> test_lock(FileLock lock);
    bool holds_locks(const LockOwner& owner) const;
    void forget_locks(const LockOwner& owner);
    // Waits for reads and writes in progress, and commits. It fails if data was lost, and closes even so.
    // If data waits for a ticket it fails too, and the server's open and locks stay until that is written.
    io::Task<void> close();

private:
    io::Task<void> store(uint64_t offset, io::Payload source, io::Buffer owner, bool writes_through);
    io::Task<void> await_size();
    void renew_target();
    OpenFileLocks& locks();
    void update_ledger();

    const std::shared_ptr<OpenContext> context_;
    Inode& inode_;
    const std::shared_ptr<WriteBack> write_back_;
    std::unique_ptr<SillyRenames::Hold> hold_;
    std::unique_ptr<PublishedTarget> published_;
    std::unique_ptr<OpenFileLocks> locks_; // null before the first
    bool is_synchronous_;
    // In a crash. Its next write, its next sync and its close each fail, whichever comes first.
    bool has_lost_data_ = false;
    ErrorSequence::Cursor cursor_;
    uint64_t errors_at_open_;
    io::Semaphore in_progress_; // each operation holds one share, and close() takes them all
    stored::Record record_;
};

} // namespace nfsrdma::vfs
