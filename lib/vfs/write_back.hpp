// Keeps written data until a COMMIT has returned the verifier of its WRITE (RFC 1813, section 3.3.7).
#pragma once

#include <atomic>
#include <map>

#include "lib/io/write_verifiers.hpp"
#include "lib/vfs/error_sequence.hpp"
#include "lib/vfs/inode.hpp"
#include "rpc/io/buffer.hpp"

namespace nfsrdma {
class IoEngine;
} // namespace nfsrdma

namespace nfsrdma::vfs {

class WriteBackSet;

// One inode's unstable data, direct changes and errors, shared by all its opens. Each syncs it before letting
// go.
//
// Invariants:
//  1. Extents never overlap, so they can be sent, and sent again, in any order.
//  2. An extent that is being sent, or that a sync has sealed, is never replaced. So overlapping
//     writes reach the server in order, and a sync cannot be outrun by new writes.
//  3. An extent is dropped only when it is stable, replaced, or its failure is recorded.
//  4. While there is an extent, the ledger says so. A daemon's death is then a loss like any other.
//
// For want of a Kerberos ticket the file is stalled: it keeps its data, and fails writes and syncs until it
// has written that.
class WriteBack : public io::ListHook<>,
                  public io::ListHook<WriteBackSet>,
                  public std::enable_shared_from_this<WriteBack>,
                  io::NonMovable {
public:
    static std::shared_ptr<WriteBack> of(Inode& inode);
    explicit WriteBack(Inode& inode);
    ~WriteBack() { inode_->write_back = nullptr; }

    // Ends once the server has answered or, if writes are gathered, once `source` is no longer needed. If
    // `owner` is set, `source` lies in it and may be kept instead of copied.
    io::Task<void> write(const std::shared_ptr<OpenContext>& file, uint64_t offset, io::Payload source,
                         io::Buffer& owner);
    // Straight from `source`, and stable when it ends.
    io::Task<void> write_through(OpenContext& file, uint64_t offset, io::Payload source);

    // Waits for every earlier write to be answered, or to be stable. A failed write does not fail
    // these: it is recorded, so that everyone who has the file open hears of it. A stall does.
    io::Task<void> flush();
    io::Task<void> sync();
    bool is_stalled() const { return stall_.has_value(); }
    io::Task<void> await_end_of_stall();

    // Held around whatever else changes the file's data on the server, so that an unlock can wait for it.
    auto begin_direct_change() { return direct_changes_.acquire_unless_cancelled(); }
    auto await_direct_changes() {
        return direct_changes_.acquire_unless_cancelled(io::Semaphore::everything);
    }

    // For any thread. It is never 0, and changes before data is buffered and around each change of a lock.
    const std::atomic<uint64_t>& revision() const { return revision_; }
    void revise() {
        revision_.store(revision_.load(std::memory_order_relaxed) + 1, std::memory_order_release);
    }

    ErrorSequence& errors() { return errors_; }
    ErrorSequence::Cursor mark_errors_seen();
    // For a daemon that takes over. The second is for the data that died with the former one.
    void inherit(const stored::Losses& kept);
    void note_lost_in_crash();

    bool holds_data() const { return !extents_.empty(); }
    bool is_clean() const { return extents_.empty() && order_.used() == 0; }
    bool overlaps(uint64_t offset, size_t size) const;
    uint64_t unstable_end() const { return extents_.empty() ? 0 : extents_.rbegin()->second.end(); }

private:
    friend WriteBackSet;

    struct Lease {
        io::Buffer buffer;
        io::Semaphore::Permit permit;
    };
    // The calls of a write that waits for them.
    struct Answers {
        size_t pending = 0;
        Result<void> outcome;
        bool is_awaited = true;
    };

    enum class State : uint8_t { gathering, sending, unstable, lost };
    struct Extent { // NOLINT(bugprone-exception-escape): as for WriteVerifiers
        uint64_t offset = 0;
        io::Slice data;
        std::shared_ptr<Lease> lease; // shared by the parts of an extent that was split
        std::shared_ptr<OpenContext> file;
        State state = State::gathering;
        bool sealed = false;
        // Until it is answered, those of the unstable data which it has replaced.
        WriteVerifiers verifiers;
        std::shared_ptr<Answers> answers; // for its first call
        // Its write has failed. It stays only to learn whether the data that it replaced has survived.
        bool is_refused = false;

        uint64_t end() const { return offset + data.size; }
    };
    using Extents = std::map<uint64_t, Extent>;
    static bool is_sealed_and_lost(const Extents::value_type& item) {
        return item.second.sealed && item.second.state == State::lost;
    }

    io::Task<void> admit(const std::shared_ptr<OpenContext>& file, uint64_t offset, io::Payload source,
                         io::Buffer& owner, std::shared_ptr<Answers> answers);
    io::Task<void> write_and_wait(const std::shared_ptr<OpenContext>& file, uint64_t offset,
                                  io::Payload source, io::Buffer& owner);
    size_t append_to_gathering(const OpenContext& file, uint64_t offset, const io::Payload& source);
    io::Task<void> add_extent(const std::shared_ptr<OpenContext>& file, uint64_t offset, io::Payload source,
                              io::Buffer& owner, const std::shared_ptr<Answers>& answers);
    size_t capacity_for(uint64_t offset, size_t size) const;
    Extents::const_iterator first_ending_after(uint64_t offset) const;
    bool is_busy(uint64_t offset, size_t size) const;
    WriteVerifiers cut_out(uint64_t offset, size_t size);
    void note_written(uint64_t offset, size_t size);

    void send_gathering(Stability stability = Stability::unstable);
    void send(Extent& extent, Stability stability);
    void on_answer(Extent& extent, const Result<WriteVerifiers>& answer);
    static io::Task<void> sync_admitted(std::shared_ptr<WriteBack> self);
    io::Task<void> commit_sealed();
    io::Task<WriteVerifiers> resend_lost();
    void release_committed(const WriteVerifiers& committed);
    bool stall(const OpenContext& file, const Error& error);
    void end_stall();
    void drop(const Extent& extent, const Error& error);
    void drop_sealed(const OpenContext* file, const Error& error);
    void record_error(const Error& error);
    void count_loss(const Error& error);
    void update_ledger();
    void note_level();

    const InodeRef inode_;
    WriteBackSet& set_;
    IoEngine& engine_;
    std::atomic<uint64_t> revision_ = 1;
    Extents extents_;
    Extent* gathering_ = nullptr;
    size_t sending_ = 0;
    size_t sealed_sending_ = 0;
    uint64_t run_start_ = 0; // of the latest run of sequential writes
    uint64_t run_end_ = 0;
    std::optional<Stamp> stamp_after_write_; // of the lone write that a sync has made stable by itself
    ErrorSequence errors_;
    stored::Record record_;
    bool is_recorded_as_dirty_ = false;
    std::optional<Error> stall_;
    uint32_t stalled_user_ = 0;
    size_t stalled_bytes_ = 0;
    bool was_written_lately_ = false;
    bool sync_is_queued_ = false;
    io::Semaphore order_; // writes are admitted one at a time
    io::Semaphore syncing_;
    io::Semaphore direct_changes_;
    io::Condition progress_;
};

} // namespace nfsrdma::vfs
