#include "lib/core/transfer.hpp"

#include "rpc/io/sync.hpp"

namespace nfsrdma {
namespace {

// More than servers grant credits for, so that it is the transport that paces a transfer.
constexpr size_t pieces_in_flight = 256;

} // namespace

Error verifier_keeps_changing() {
    return {Layer::nfs, EIO,
            "the server keeps losing written data: its write verifier changed at every attempt"};
}

io::Task<size_t> Transfer::read(OpenFile& file, uint64_t offset, io::Payload destination) {
    return destination.size() <= backend_.limits().max_read ? read_piece(file, offset, destination)
                                                            : read_pieces(file, offset, destination);
}

io::Task<size_t> Transfer::read_piece(OpenFile& file, uint64_t offset, io::Payload destination) {
    size_t done = 0;
    while (done < destination.size()) {
        CO_ASSIGN(const ReadReply reply, co_await backend_.path_for(destination.size() - done)
                                             .read(file, offset + done, destination.after(done)));
        done += reply.count;
        ++backend_.transfers;
        if (reply.at_end) break;
        if (reply.count == 0) co_return absurd_reply("an empty READ before the end of the file");
    }
    co_return done;
}

io::Task<void> Transfer::read_and_note_end(OpenFile& file, uint64_t offset, io::Payload destination,
                                           uint64_t& end) {
    CO_ASSIGN(const size_t count, co_await read_piece(file, offset, destination));
    if (count < destination.size()) end = std::min(end, offset + count);
    co_return {};
}

io::Task<size_t> Transfer::read_pieces(OpenFile& file, uint64_t offset, io::Payload destination) {
    io::Cancellation* cancellation = co_await io::CurrentCancellation();
    io::TaskGroup pieces(loop_);
    uint64_t end = offset + destination.size();
    for (uint64_t next = offset; next < end;) {
        const size_t size = std::min(destination.size(), backend_.limits().max_read);
        pieces.spawn(read_and_note_end(file, next, destination.sub(0, size), end).under(cancellation));
        destination = destination.after(size);
        next += size;
        const Result<void> so_far = co_await pieces.join(pieces_in_flight - 1);
        if (!so_far) break;
    }
    CO_TRY(co_await pieces.join());
    co_return end - offset;
}

io::Task<std::optional<Verifier>> Transfer::write_piece(OpenFile& file, uint64_t offset, io::Payload source,
                                                        Stability stability) {
    std::optional<Verifier> verifier;
    int round = 0;
    for (size_t done = 0; done < source.size();) {
        CO_ASSIGN(const WriteReply reply, co_await backend_.path_for(source.size() - done)
                                              .write(file, offset + done, source.after(done), stability));
        if (reply.count == 0 || reply.count > source.size() - done)
            co_return absurd_reply("an impossible count for a WRITE");
        done += reply.count;
        ++backend_.transfers;
        if (reply.stability == Stability::file_sync) continue;
        if (!verifier) verifier = reply.verifier;
        if (*verifier == reply.verifier) continue;
        // The server restarted between two short writes, and may have lost the first.
        if (++round == max_write_rounds) co_return verifier_keeps_changing();
        verifier.reset();
        done = 0;
    }
    co_return verifier;
}

io::Task<void> Transfer::write_and_note(OpenFile& file, uint64_t offset, io::Payload source,
                                        Stability stability, std::vector<Verifier>& verifiers) {
    CO_ASSIGN(const std::optional<Verifier> verifier, co_await write_piece(file, offset, source, stability));
    if (verifier && (verifiers.empty() || verifiers.back() != *verifier)) verifiers.push_back(*verifier);
    co_return {};
}

// Several pieces share one COMMIT, which spares the server a flush for each.
io::Task<void> Transfer::write_stable(OpenFile& file, uint64_t offset, io::Payload source) {
    io::Cancellation* cancellation = co_await io::CurrentCancellation();
    const size_t max_write = backend_.limits().max_write;
    const Stability stability = source.size() <= max_write ? Stability::file_sync : Stability::unstable;
    for (int round = 0; round < max_write_rounds; ++round) {
        io::TaskGroup pieces(loop_);
        std::vector<Verifier> verifiers;
        for (io::Payload rest = source; !rest.empty();) {
            const size_t size = std::min(rest.size(), max_write);
            pieces.spawn(write_and_note(file, offset + source.size() - rest.size(), rest.sub(0, size),
                                        stability, verifiers)
                             .under(cancellation));
            rest = rest.after(size);
            const Result<void> so_far = co_await pieces.join(pieces_in_flight - 1);
            if (!so_far) break;
        }
        CO_TRY(co_await pieces.join());
        if (verifiers.empty()) co_return {};
        CO_ASSIGN(const Verifier committed, co_await backend_.commit(file));
        if (verifiers.size() == 1 && verifiers.front() == committed) co_return {};
    }
    co_return verifier_keeps_changing();
}

} // namespace nfsrdma
