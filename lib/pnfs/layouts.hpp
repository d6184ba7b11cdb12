// pNFS: moves a file's data to and from the data servers that its layout names. Each group of members names
// its source file.
//
// To the layers above, a file's data servers are one server, whose write verifier is the file's epoch. So
// written data is kept, and sent again, by the rule that holds for any server.
//
// Invariants:
//  1. The epoch changes whenever a write that was acknowledged may be missing from a mirror, or unknown to
//     the metadata server. A commit that returns a write's epoch has had each data server confirm its own
//     verifier, and has sent LAYOUTCOMMIT.
//  2. A layout is given back only when no call uses it, and after a commit.
//  3. No call goes to a data server while the lease may have ended (RFC 8881, section 12.7.2).
//  4. Whenever mirrors may differ, the metadata server is told, and the layout is given back.
//  5. One READ or WRITE tries a bounded number of layouts. Only an outage makes it wait, as for any server.
#pragma once

#include <set>

#include "lib/nfs4/state.hpp"
#include "lib/pnfs/segment.hpp"

namespace nfsrdma::pnfs {

// Of a refusal to grant a layout.
inline bool is_passing(Status status) {
    return status == Status::layout_try_later || status == Status::recall_conflict;
}

// What data servers have acknowledged since the last commit began.
struct Uncommitted {
    struct Entry {
        DataFileRef committer; // null stands for the metadata server
        Verifier verifier{};
        rpc::SharedCredential credential;
    };
    bool is_empty() const { return unstable.empty() && end == 0; }

    std::vector<Entry> unstable;
    uint64_t start = UINT64_MAX, end = 0; // of what needs LAYOUTCOMMIT
    rpc::SharedCredential credential;     // for that
};

// How well a file's layouts have served its reads, or its writes.
struct Standing {
    unsigned strikes = 0;    // layouts in a row that a data server has refused
    bool was_struck = false; // whether the present one is among them
    io::TimePoint rests_until;
};

struct FileLayout : nfs4::LayoutState, io::ListHook<> {
    FileLayout(io::Loop& loop, nfs4::FileState& of, uint64_t first_epoch)
        : file(of), getting(loop, 1), committing(loop, 1), changed(loop), epoch(first_epoch) {}
    // Null if it holds none.
    SegmentRef find(IoMode mode, uint64_t offset) const;
    Standing& standing(IoMode mode) { return mode == IoMode::read ? of_reads : of_writes; }
    uint64_t trace_id() const { return FileHandleHash()(file.handle); }

    nfs4::FileState& file;
    std::vector<SegmentRef> segments;
    rpc::SharedCredential credential; // of the latest LAYOUTGET
    uint64_t recalls = 0;             // and other ends of it, which void a LAYOUTGET that is under way
    size_t users = 0;
    bool is_returning = false;
    bool goes_with_others = false; // in one LAYOUTRETURN
    io::Semaphore getting, committing;
    io::Condition changed;

    uint64_t epoch;
    Uncommitted uncommitted;
    uint64_t unstable_at_metadata_server = 0; // marks the latest such write, while there is one

    std::vector<nfs4::IoError> errors; // for the next LAYOUTRETURN
    // For each server, the number of the latest outage that is among those, or has been.
    std::map<std::pair<DeviceId, const DataServer*>, uint64_t> told_outage;
    Standing of_reads, of_writes;
};

class Layouts final : public nfs4::LayoutDriver, io::NonMovable {
public:
    // `client` is the metadata server's. All of these outlive the backend's unmount(), which stops this.
    Layouts(rpc::Client& client, const Options& options, nfs4::MetadataServer& metadata, Dialer& dialer);
    void abort(const Error& reason) override { servers_.abort(reason); }

    // read_write.cpp
    io::Task<ReadReply> read(OpenContext& file, uint64_t offset, io::Payload destination) override;
    io::Task<WriteReply> write(OpenContext& file, uint64_t offset, io::Payload source,
                               Stability stability) override;
    uint64_t stripe_left(const OpenContext& file, uint64_t offset) const override;

    // commit.cpp
    io::Task<Verifier> commit(nfs4::FileState& file) override;

    // layout_return.cpp
    io::Task<void> give_back(nfs4::FileState& file) override;
    void forget(nfs4::FileState& file) override;
    bool holds_layouts() const override;
    void start_returning_all() override;
    void forget_devices() override { devices_.forget_all(); }
    Status on_recall(const nfs4::LayoutRecall& recall) override;
    void on_device_changed(LayoutType type, const DeviceId& device) override;
    io::Task<void> stop() override;

private:
    using FileRef = nfs4::State::FileRef;

    // Keeps a layout from being given back.
    class Use : io::NonMovable {
    public:
        explicit Use(FileLayout& used) : layout_(used) { ++layout_.users; }
        ~Use() {
            if (--layout_.users == 0 && layout_.is_returning) layout_.changed.notify_all();
        }

    private:
        FileLayout& layout_;
    };

    // One attempt at a READ or a WRITE, by one segment.
    struct Attempt {
        OpenContext& open;
        FileLayout& layout;
        SegmentRef segment;
        IoMode mode;
        uint64_t offset;
        io::Payload data;
        std::function<bool()> may_retry;
        // These say what is to follow a failure. Each takes precedence over those below it.
        std::optional<Error> callers_error;
        bool is_for_metadata_server = false;
        bool has_met_outage = false;
    };

    struct StripeRead {
        size_t asked = 0; // all in one data file
        ReadReply reply;
    };

    // read_write.cpp
    template <class Reply, class Try>
    io::Task<std::optional<Reply>> by_layout(OpenContext& file, IoMode mode, uint64_t offset,
                                             io::Payload data, Try attempt_once);
    io::Task<std::optional<StripeRead>> read_stripe(OpenContext& file, uint64_t offset,
                                                    io::Payload destination);
    io::Task<std::optional<StripeRead>> read_mirrors(Attempt& attempt);
    io::Task<std::optional<WriteReply>> write_mirrors(Attempt& attempt, Stability stability);
    io::Task<void> write_mirror(Attempt& attempt, DataFileRef mirror, Target target, Stability stability,
                                Result<WriteReply>& reply);
    io::Task<uint64_t> ask_size(OpenContext& file);
    std::optional<Target> target_in(Attempt& attempt, const DataFileRef& mirror);
    void note_fallback(const OpenContext& file, rpc::DataFlow direction, uint64_t offset);

    // layout_get.cpp
    static FileLayout& layout_of(const nfs4::FileState& file) {
        return static_cast<FileLayout&>(*file.layout);
    }
    FileLayout& find_or_add(nfs4::FileState& file);
    // Null if the data must go through the metadata server. No wait may lie between this and a Use.
    io::Task<SegmentRef> acquire(OpenContext& file, IoMode mode, uint64_t offset);
    io::Task<void> get(OpenContext& file, IoMode mode, uint64_t offset);
    io::Task<void> send_get(OpenContext& file, nfs4::Op<nfs4::LayoutGet>& asked);

    // commit.cpp
    void note_written(const Attempt& attempt, const DataFileRef& mirror, const WriteReply& reply);
    void lose_uncommitted(FileLayout& layout);
    io::Task<Verifier> commit_in_turn(FileRef file);
    io::Task<void> commit_data_file(FileLayout& layout, Uncommitted::Entry entry);
    io::Task<Verifier> commit_at_metadata_server(const FileLayout& layout, Caller caller);
    io::Task<void> commit_layout(FileLayout& layout, const Uncommitted& written, uint64_t epoch);

    // layout_return.cpp
    void start_return(FileLayout& layout);
    io::Task<void> run_return(FileRef file);
    io::Task<void> send_return(FileLayout& layout);
    Status on_recall_of_many(const nfs4::LayoutRecall& recall);
    void start_return_of_many(const nfs4::FileState& any, nfs4::LayoutScope scope);
    io::Task<void> return_many(LayoutType type, nfs4::LayoutScope scope, FileHandle any);
    void drop_segments(FileLayout& layout);

    // failures.cpp
    std::function<bool()> patience_for(const FileLayout& layout, const Segment* segment) const;
    bool is_usable(Attempt& attempt, const DataFileRef& mirror);
    void note_failure(Attempt& attempt, DataFile& mirror, const Error& error,
                      const io::Cancellation* cancellation);
    nfs4::IoError record_error(FileLayout& layout, const DataFile& mirror, const Error& error,
                               uint32_t opcode, uint64_t offset, uint64_t length);
    void strike(FileLayout& layout, IoMode mode, const Error& error);
    void rest(FileLayout& layout, IoMode mode, const Error& error);
    void tell_once(const Error& error);
    void report_statistics(const Attempt& attempt, DataFile& mirror);
    FlexStatistics statistics_of(const FileLayout& layout, const Segment& segment,
                                 const DataFile& mirror) const;
    FlexReturn report_of(const FileLayout& layout) const;
    template <class Arguments>
    io::Task<void> tell(FileRef file, std::string_view name, Arguments arguments);

    rpc::Client& client_;
    rpc::Environment& environment_;
    nfs4::MetadataServer& metadata_;
    nfs4::Session& session_;
    const io::Duration patience_with_delays_;
    DataServers servers_;
    Devices devices_;
    io::List<FileLayout> files_;
    uint64_t last_epoch_ = 0;
    size_t returns_of_many_ = 0; // under way
    io::Condition returned_;
    std::set<uint32_t> unsupported_; // optional operations
    std::set<std::string> told_;
    io::TaskGroup tasks_;
};

} // namespace nfsrdma::pnfs
