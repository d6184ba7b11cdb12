// Keeps written data until a COMMIT has returned the verifier of its WRITE (RFC 1813, section 3.3.7).
#pragma once

#include <deque>
#include <map>
#include <unordered_map>

#include "lib/core/error_sequence.hpp"
#include "lib/core/transfer.hpp"
#include "rpc/environment.hpp"
#include "rpc/io/sync.hpp"

namespace nfsrdma {

class WriteBackSet;

// When a request for attributes began, relative to the ends of writes.
struct Moment {
    uint64_t count = 0;
};

// One file's unstable data, shared by all its opens. Each syncs it before letting go.
//
// Invariants:
//  1. Extents never overlap, so they can be sent, and sent again, in any order.
//  2. An extent that is being sent, or that a sync has sealed, is never replaced. So overlapping
//     writes reach the server in order, and a sync cannot be outrun by new writes.
//  3. An extent is dropped only when it is stable, replaced, or its failure is recorded.
class WriteBack : public io::ListHook<>, public std::enable_shared_from_this<WriteBack>, io::Pinned {
public:
    WriteBack(WriteBackSet& set, const FileHandle& handle);
    ~WriteBack();

    // Ends once the server has answered or, if writes are gathered, once `source` is no longer needed. If
    // `owner` is set, `source` lies in it and may be kept instead of copied.
    io::Task<void> write(std::shared_ptr<OpenFile> file, uint64_t offset, io::Payload source,
                         io::Buffer owner);
    // Straight from `source`, and stable when it ends.
    io::Task<void> write_through(OpenFile& file, uint64_t offset, io::Payload source);

    // Waits for every earlier write to be answered, or to be stable. A failed write does not fail
    // these: it is recorded, so that everyone who has the file open hears of it.
    io::Task<void> flush();
    io::Task<void> sync();

    // Held around whatever else changes the file's data on the server, so that an unlock can wait for it.
    auto begin_direct_change() { return direct_changes_.acquire_unless_cancelled(); }
    io::Task<void> await_direct_changes();

    // For any thread. It is never 0, and changes before data is buffered and around each change of a lock.
    uint64_t revision() const { return revision_; }
    void revise() {
        revision_.store(revision_.load(std::memory_order_relaxed) + 1, std::memory_order_release);
    }

    uint64_t failure_count() const { return failures_.count(); }
    const Error& last_failure() const { return failures_.last(); }
    ErrorSequence& failures() { return failures_; }
    ErrorSequence::Cursor mark_failures_seen();
    // Gives, once, the loss of data that was written through this open.
    Result<void> take_failure_of(const OpenFile& file);

    bool is_clean() const { return extents_.empty() && order_.used() == 0; }
    bool overlaps(uint64_t offset, size_t size) const;
    uint64_t unstable_end() const { return extents_.empty() ? 0 : extents_.rbegin()->second.end(); }

    bool was_settled(Moment since) const { return extents_.empty() && since.count > last_answer_.count; }
    // Corrects a size that the server reported before it had all our writes. False if the attributes may be
    // stale.
    bool reconcile(Attributes& attributes, Moment asked);
    // After the server has changed the file for us, so that no older attributes are believed.
    void note_server_change();
    void note_truncation(uint64_t size) { written_end_ = std::min(written_end_, size); }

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

    enum class State : uint8_t { gathering, sending, unstable };
    struct Extent {
        uint64_t offset = 0;
        io::Slice data;
        std::shared_ptr<Lease> lease; // shared by the parts of an extent that was split
        std::shared_ptr<OpenFile> file;
        State state = State::gathering;
        bool sealed = false;
        // Until it is answered, that of the unstable data which it has replaced, if any.
        std::optional<Verifier> verifier;
        std::shared_ptr<Answers> answers; // for its first call
        // Its write has failed. It stays only to learn whether the data that it replaced has survived.
        bool is_refused = false;

        uint64_t end() const { return offset + data.size; }
    };
    using Extents = std::map<uint64_t, Extent>;

    io::Task<void> admit(const std::shared_ptr<OpenFile>& file, uint64_t offset, io::Payload source,
                         io::Buffer& owner, const std::shared_ptr<Answers>& answers);
    io::Task<void> write_and_wait(const std::shared_ptr<OpenFile>& file, uint64_t offset, io::Payload source,
                                  io::Buffer& owner);
    size_t append_to_gathering(const OpenFile& file, uint64_t offset, const io::Payload& source);
    io::Task<void> add_extent(const std::shared_ptr<OpenFile>& file, uint64_t offset, io::Payload source,
                              io::Buffer& owner, const std::shared_ptr<Answers>& answers);
    size_t capacity_for(uint64_t offset, size_t size) const;
    Extents::const_iterator first_ending_after(uint64_t offset) const;
    bool is_busy(uint64_t offset, size_t size) const;
    std::optional<Verifier> cut_out(uint64_t offset, size_t size);
    void note_written(uint64_t offset, size_t size);

    void send_gathering(Stability stability = Stability::unstable);
    void send(Extent& extent, Stability stability);
    void on_answer(Extent& extent, const Result<std::optional<Verifier>>& answer);
    io::Task<void> sync_admitted();
    io::Task<void> commit_sealed();
    void drop(const Extent& extent, const Error& error);
    void drop_sealed(const OpenFile* file, const Error& error);
    void record_failure(const Error& error);

    WriteBackSet& set_;
    std::atomic<uint64_t> revision_ = 1;
    FileHandle handle_;
    Extents extents_;
    Extent* gathering_ = nullptr;
    size_t sending_ = 0;
    size_t sealed_sending_ = 0;
    uint64_t run_start_ = 0; // of the latest run of sequential writes
    uint64_t run_end_ = 0;
    uint64_t written_end_ = 0;
    Moment last_answer_;
    ErrorSequence failures_;
    std::map<const OpenFile*, Error> failed_opens_;
    bool was_written_lately_ = false;
    bool sync_is_queued_ = false;
    io::Semaphore order_; // writes are admitted one at a time
    io::Semaphore syncing_;
    io::Semaphore direct_changes_;
    io::Condition progress_;
};

// All of one client's unstable data, under one cap. It is committed under pressure, after a few seconds,
// and, if it was gathered, as soon as its writer pauses.
class WriteBackSet : io::Pinned {
public:
    WriteBackSet(rpc::Environment& environment, Backend& backend, size_t max_bytes, bool gathers);

    std::shared_ptr<WriteBack> of(const FileHandle& handle);
    // Null if the file has none.
    std::shared_ptr<WriteBack> find(const FileHandle& handle) const;
    Moment now() { return {++moment_}; }
    // Whether a file that has no WriteBack any more may have had a write answered since.
    bool has_forgotten_writes(Moment since) const { return last_forgotten_answer_ >= since.count; }
    // How often data has been lost, and whether some of that has yet to be reported.
    uint64_t failure_count() const { return failure_count_; }
    bool has_unseen_failures() const { return !unseen_failures_.empty(); }
    size_t bytes_held() const { return budget_.used(); }

    // For work that outlasts a caller who has given up.
    io::TaskGroup& background() { return background_; }
    // Flushes every file.
    io::Task<void> flush();
    // Syncs every file, and waits for all background work.
    io::Task<void> drain();

private:
    friend WriteBack;

    trace::Counters& counters() const { return environment_.tracer.counters(); }
    void publish_level() const { counters().unstable_bytes.set(bytes_held()); }
    void note_dirty(WriteBack& file);
    void start_sync(WriteBack& file);
    void sync_dirty_files();
    void sync_paused_files();
    static io::Task<void> sync_in_background(std::shared_ptr<WriteBack> file);

    rpc::Environment& environment_;
    Backend& backend_;
    const bool gathers_;
    Transfer transfer_;
    io::Semaphore budget_;
    io::TaskGroup background_;
    std::unordered_map<FileHandle, WriteBack*, FileHandleHash> files_;
    io::List<WriteBack> dirty_; // with data that no sync has been started for
    uint64_t moment_ = 0;
    uint64_t last_forgotten_answer_ = 0;
    uint64_t failure_count_ = 0;
    std::deque<std::shared_ptr<WriteBack>> unseen_failures_; // kept for whoever opens them next
    io::Timer timer_;
    io::Timer pause_timer_;
};

} // namespace nfsrdma
