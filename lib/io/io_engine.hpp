// The one route for a file's data. It splits a range into calls, gives each to a thread, and commits them.
#pragma once

#include "lib/io/write_verifiers.hpp"
#include "rpc/io/sync.hpp"

namespace nfsrdma {

class Backend;
class Channel;

// A server that loses the same data this often in a row is broken, not restarting.
inline constexpr int max_write_rounds = 8;

// It belongs to the backend's loop, which is called home.
class IoEngine : io::NonMovable {
public:
    // Writes whatever is not yet on the servers, and gives the verifiers of all that is still unstable.
    using Send = std::function<io::Task<WriteVerifiers>()>;
    using OnCommitted = std::function<void(const WriteVerifiers& committed)>;

    IoEngine(io::Loop& home, Backend& backend) : home_(home), backend_(backend) {}

    // One for each worker, in their order, before the first call.
    void add_channel(Channel& channel) { channels_.push_back(&channel); }

    // Short only at the end of the file.
    io::Task<size_t> read(OpenContext& file, uint64_t offset, io::Payload destination);
    // For a worker's loop: one call of such a read. An error that is_left_to_home() must be retried there.
    io::Task<ReadReply> read_on(size_t worker, const IoTarget& target, uint64_t offset,
                                io::Payload destination);
    static bool is_left_to_home(const Error& error) { return error.layer() == Layer::nfs; }

    // `source` may be needed again until a commit() has covered it. `after` gets that of the last reply.
    io::Task<WriteVerifiers> write(OpenContext& file, uint64_t offset, io::Payload source,
                                   Stability stability, std::optional<Stamp>* after = nullptr);
    // Sends and commits until the verifiers agree. If they keep differing, every write is stable for a while.
    io::Task<void> commit(OpenContext& file, Send send, OnCommitted on_committed = nullptr);

    // These end only when the data is stable. A copy is short only at the end of `from`.
    io::Task<void> write_stable(OpenContext& file, uint64_t offset, io::Payload source);
    io::Task<uint64_t> copy(OpenContext& from, OpenContext& to, CopyRange range);

    // READs and WRITEs that have succeeded, as a sign of progress.
    uint64_t transfers() const { return transfers_; }

private:
    template <class MovePiece>
    io::Task<size_t> split(OpenContext& file, uint64_t offset, io::Payload memory, size_t largest,
                           MovePiece move);
    template <class MovePiece>
    io::Task<size_t> move_side_by_side(OpenContext& file, uint64_t offset, io::Payload memory, size_t largest,
                                       MovePiece move);
    bool spans_stripes(const OpenContext& file, uint64_t offset, size_t size) const;
    io::Task<size_t> read_piece(OpenContext& file, uint64_t offset, io::Payload destination);
    io::Task<size_t> write_pieces(OpenContext& file, uint64_t offset, io::Payload source, Stability stability,
                                  WriteVerifiers& verifiers, std::optional<Stamp>* after);
    io::Task<size_t> write_piece(OpenContext& file, uint64_t offset, io::Payload source, Stability stability,
                                 WriteVerifiers& verifiers, std::optional<Stamp>* after);
    io::Task<WriteVerifiers> copy_unstably(OpenContext& from, OpenContext& to, CopyRange range,
                                           uint64_t& done);

    template <class Reply, class Call>
    io::Task<Reply> schedule(OpenContext& file, io::Payload memory, Call call);
    template <class Reply, class Call>
    io::Task<Reply> run_on_least_busy(OpenContext& file, io::Payload memory, Call call);
    Channel* least_busy() const;
    io::Task<void> commit_on(OpenContext& file, ServerId server, WriteVerifiers& committed);

    io::Loop& home_;
    Backend& backend_;
    std::vector<Channel*> channels_;
    size_t calls_at_home_ = 0;
    uint64_t transfers_ = 0;
    io::TimePoint distrusts_commits_until_;
};

} // namespace nfsrdma
