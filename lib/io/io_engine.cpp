#include "lib/io/io_engine.hpp"

#include "lib/io/channel.hpp"
#include "lib/proto/backend.hpp"

namespace nfsrdma {
namespace {

// More than servers grant credits for, so that it is the transport that paces a transfer.
constexpr size_t pieces_in_flight = 256;
// A cluster may have a verifier for each node, and give each call to another.
constexpr int rounds_before_distrust = 3;
constexpr std::chrono::minutes distrust_lifetime{10};

io::Task<void> lower_end_if_short(io::Task<size_t> moving, uint64_t offset, size_t size, uint64_t& end) {
    CO_ASSIGN(const size_t count, co_await moving);
    if (count < size) end = std::min(end, offset + count);
    co_return {};
}

} // namespace

// A piece fits one call to one server. Most ranges are one piece, and need no frame here.
template <class MovePiece>
io::Task<size_t> IoEngine::split(OpenContext& file, uint64_t offset, io::Payload memory, size_t largest,
                                 MovePiece move) {
    if (memory.size() <= std::min<uint64_t>(largest, backend_.stripe_left(file, offset)))
        return move(offset, memory);
    return move_side_by_side(file, offset, memory, largest, move);
}

template <class MovePiece>
io::Task<size_t> IoEngine::move_side_by_side(OpenContext& file, uint64_t offset, io::Payload memory,
                                             size_t largest, MovePiece move) {
    io::Cancellation* cancellation = co_await io::CurrentCancellation();
    io::TaskGroup pieces(home_);
    uint64_t end = offset + memory.size();
    for (uint64_t next = offset; next < end;) {
        const auto size = std::min<uint64_t>({memory.size(), largest, backend_.stripe_left(file, next)});
        pieces.spawn(
            lower_end_if_short(move(next, memory.sub(0, size)), next, size, end).under(cancellation));
        memory = memory.after(size);
        next += size;
        const Result<void> so_far = co_await pieces.join(pieces_in_flight - 1);
        if (!so_far) break;
    }
    CO_TRY(co_await pieces.join());
    co_return end - offset;
}

// `call` is given the backend and a context, or a channel and a target.
template <class Reply, class Call>
io::Task<Reply> IoEngine::schedule(OpenContext& file, io::Payload memory, Call call) {
    if (memory.size() < least_bulk || channels_.empty()) return call(backend_, file, memory);
    return run_on_least_busy<Reply>(file, memory, call);
}

template <class Reply, class Call>
io::Task<Reply> IoEngine::run_on_least_busy(OpenContext& file, io::Payload memory, Call call) {
    constexpr bool is_write = std::is_same_v<Reply, WriteReply>;
    Channel* channel = least_busy();
    const std::optional<IoTarget> target = channel != nullptr ? backend_.target_for(file) : std::nullopt;
    if (target) {
        std::vector<io::Slice> slices;
        auto calling = channel->worker.run(call(*channel, *target, channel->worker.lend(memory, slices)));
        if (is_write) backend_.note_write_by_channel(file);
        Result<Reply> reply = co_await calling;
        if (is_write) backend_.note_write_by_channel(file);
        if (reply || !is_left_to_home(reply.error())) co_return reply;
    }
    auto calling = call(backend_, file, memory);
    ++calls_at_home_;
    Result<Reply> reply = co_await calling;
    --calls_at_home_;
    co_return reply;
}

// Null for home, which wins a tie: a lone call gains nothing from a hand-over.
Channel* IoEngine::least_busy() const {
    Channel* chosen = nullptr;
    size_t least = calls_at_home_;
    for (Channel* channel : channels_) {
        if (channel->worker.tasks_running() >= least || channel->is_offline()) continue;
        chosen = channel;
        least = channel->worker.tasks_running();
    }
    return chosen;
}

// A piece may, if it was cut before its first call had brought the file's layout.
bool IoEngine::spans_stripes(const OpenContext& file, uint64_t offset, size_t size) const {
    return size > 0 && size > backend_.stripe_left(file, offset);
}

io::Task<size_t> IoEngine::read(OpenContext& file, uint64_t offset, io::Payload destination) {
    return split(file, offset, destination, backend_.limits().max_read,
                 [this, &file](uint64_t at, io::Payload piece) { return read_piece(file, at, piece); });
}

io::Task<size_t> IoEngine::read_piece(OpenContext& file, uint64_t offset, io::Payload destination) {
    size_t done = 0;
    while (done < destination.size()) {
        const auto call = [at = offset + done](auto& via, auto& to, io::Payload rest) {
            return via.read(to, at, rest);
        };
        auto reading = schedule<ReadReply>(file, destination.after(done), call);
        CO_ASSIGN(const ReadReply reply, co_await reading);
        done += reply.count;
        ++transfers_;
        if (reply.at_end) break;
        if (reply.count == 0) co_return absurd_reply("an empty READ before the end of the file");
        if (!spans_stripes(file, offset + done, destination.size() - done)) continue;
        CO_ASSIGN(const size_t rest, co_await read(file, offset + done, destination.after(done)));
        co_return done + rest;
    }
    co_return done;
}

io::Task<ReadReply> IoEngine::read_on(size_t worker, const IoTarget& target, uint64_t offset,
                                      io::Payload destination) {
    return channels_[worker]->read(target, offset, destination);
}

io::Task<WriteVerifiers> IoEngine::write(OpenContext& file, uint64_t offset, io::Payload source,
                                         Stability stability, std::optional<Stamp>* after) {
    if (home_.recently() < distrusts_commits_until_) stability = Stability::file_sync;
    WriteVerifiers verifiers;
    CO_TRY(co_await write_pieces(file, offset, source, stability, verifiers, after));
    co_return verifiers;
}

io::Task<size_t> IoEngine::write_pieces(OpenContext& file, uint64_t offset, io::Payload source,
                                        Stability stability, WriteVerifiers& verifiers,
                                        std::optional<Stamp>* after) {
    return split(file, offset, source, backend_.limits().max_write,
                 [=, this, &file, &verifiers](uint64_t at, io::Payload piece) {
                     return write_piece(file, at, piece, stability, verifiers, after);
                 });
}

io::Task<size_t> IoEngine::write_piece(OpenContext& file, uint64_t offset, io::Payload source,
                                       Stability stability, WriteVerifiers& verifiers,
                                       std::optional<Stamp>* after) {
    for (size_t done = 0; done < source.size();) {
        const auto call = [at = offset + done, stability](auto& via, auto& to, io::Payload rest) {
            return via.write(to, at, rest, stability);
        };
        auto writing = schedule<WriteReply>(file, source.after(done), call);
        CO_ASSIGN(const WriteReply reply, co_await writing);
        if (reply.count == 0 || reply.count > source.size() - done)
            co_return absurd_reply("an impossible count for a WRITE");
        done += reply.count;
        ++transfers_;
        verifiers.add(reply);
        if (after != nullptr) *after = reply.after;
        if (!spans_stripes(file, offset + done, source.size() - done)) continue;
        CO_TRY(co_await write_pieces(file, offset + done, source.after(done), stability, verifiers, after));
        break;
    }
    co_return source.size();
}

io::Task<void> IoEngine::commit(OpenContext& file, Send send, OnCommitted on_committed) {
    io::Cancellation* cancellation = co_await io::CurrentCancellation();
    for (int round = 0; round < max_write_rounds; ++round) {
        if (round == rounds_before_distrust) distrusts_commits_until_ = home_.now() + distrust_lifetime;
        CO_ASSIGN(const WriteVerifiers written, co_await send());
        WriteVerifiers committed;
        io::TaskGroup commits(home_);
        for (const auto& each : written)
            commits.spawn(commit_on(file, each.server, committed).under(cancellation));
        CO_TRY(co_await commits.join());
        if (on_committed) on_committed(committed);
        if (written.is_covered_by(committed)) co_return {};
    }
    co_return Error(Layer::nfs, EIO,
                    "the server keeps losing written data: its write verifier changed at every attempt");
}

io::Task<void> IoEngine::commit_on(OpenContext& file, ServerId server, WriteVerifiers& committed) {
    CO_ASSIGN(const Verifier verifier, co_await backend_.commit(file, server));
    committed.add(WriteVerifiers::Expected{server, verifier});
    co_return {};
}

// Several calls share one COMMIT, which spares the server a flush for each.
io::Task<void> IoEngine::write_stable(OpenContext& file, uint64_t offset, io::Payload source) {
    const Stability stability =
        source.size() <= backend_.limits().max_write ? Stability::file_sync : Stability::unstable;
    return commit(file, [=, this, &file] { return write(file, offset, source, stability); });
}

io::Task<uint64_t> IoEngine::copy(OpenContext& from, OpenContext& to, CopyRange range) {
    uint64_t done = 0;
    auto copying = commit(to, [&] { return copy_unstably(from, to, range, done); });
    CO_TRY(co_await copying);
    co_return done;
}

io::Task<WriteVerifiers> IoEngine::copy_unstably(OpenContext& from, OpenContext& to, CopyRange range,
                                                 uint64_t& done) {
    CO_ASSIGN(Extensions* const server, backend_.extensions());
    WriteVerifiers verifiers;
    for (done = 0; done < range.length;) {
        const CopyRange rest{range.from + done, range.to + done, range.length - done};
        CO_ASSIGN(const WriteReply reply, co_await server->copy(from, to, rest));
        if (reply.count > rest.length) co_return absurd_reply("an impossible count for a COPY");
        if (reply.count == 0) break;
        done += reply.count;
        verifiers.add(reply);
    }
    co_return verifiers;
}

} // namespace nfsrdma
