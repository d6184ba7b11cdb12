#include "lib/core/server_side.hpp"

namespace nfsrdma {
namespace {

// No single call should come near a timeout.
constexpr uint64_t largest_copy = uint64_t{64} << 20;

Result<void> check_range(uint64_t offset, uint64_t length) {
    if (beyond_any_file(offset, length)) return Error(Layer::usage, EFBIG);
    return {};
}

// Buffered data is committed first: sent again after a restart, it would undo the server's work.
io::Task<io::Semaphore::Permit> prepare(File& from, File& to, CopyRange range) {
    if (!from.state().mode.read) co_return Error(Layer::usage, EBADF, "the source is not open for reading");
    CO_TRY(to.check_writable(range.to, 0));
    CO_TRY(check_range(range.from, 0));
    CO_ASSIGN(auto change, co_await to.write_back()->begin_direct_change());
    CO_TRY(co_await from.write_back()->sync());
    CO_TRY(co_await to.write_back()->sync());
    co_return change;
}

// Several COPYs share one COMMIT. Nothing means that the server has lost some of them.
io::Task<std::optional<uint64_t>> copy_and_commit(Backend& backend, OpenFile& from, OpenFile& to,
                                                  CopyRange range) {
    std::optional<Verifier> verifier;
    uint64_t done = 0;
    while (done < range.length) {
        const CopyRange rest{range.from + done, range.to + done, range.length - done};
        CO_ASSIGN(const WriteReply reply, co_await backend.copy(from, to, rest));
        if (reply.count > rest.length) co_return absurd_reply("an impossible count for a COPY");
        if (reply.count == 0) break;
        done += reply.count;
        if (reply.stability == Stability::file_sync) continue;
        if (verifier && *verifier != reply.verifier) co_return std::optional<uint64_t>();
        verifier = reply.verifier;
    }
    if (!verifier) co_return std::optional(done);
    CO_ASSIGN(const Verifier committed, co_await backend.commit(to));
    co_return committed == *verifier ? std::optional(done) : std::nullopt;
}

io::Task<uint64_t> copy_stably(Backend& backend, OpenFile& from, OpenFile& to, CopyRange range) {
    for (int round = 0; round < max_write_rounds; ++round) {
        CO_ASSIGN(const std::optional<uint64_t> copied, co_await copy_and_commit(backend, from, to, range));
        if (copied) co_return *copied;
    }
    co_return verifier_keeps_changing();
}

} // namespace

io::Task<uint64_t> copy_range(FileSystem& files, File& from, File& to, CopyRange range) {
    CO_ASSIGN(const auto change, co_await prepare(from, to, range));
    // The protocol makes a range beyond the source's end an error.
    const Caller caller = from.state().caller();
    CO_ASSIGN(const Attributes source, co_await files.get_attributes(caller, from.handle()));
    range.length = std::min(range.length, source.size - std::min(source.size, range.from));
    CO_TRY(check_range(range.to, range.length));
    const bool overlaps = range.from < range.to + range.length && range.to < range.from + range.length;
    if (overlaps && from.handle() == to.handle())
        co_return Error(Layer::usage, EINVAL, "the two ranges overlap");

    uint64_t done = 0;
    while (done < range.length) {
        const CopyRange piece{range.from + done, range.to + done,
                              std::min(range.length - done, largest_copy)};
        const Result<uint64_t> copied =
            co_await copy_stably(files.backend(), from.state(), to.state(), piece);
        to.write_back()->note_server_change();
        if (!copied) co_return copied;
        done += *copied;
        if (*copied < piece.length) break;
    }
    co_return done;
}

io::Task<void> clone_range(FileSystem& files, File& from, File& to, CopyRange range) {
    CO_ASSIGN(const auto change, co_await prepare(from, to, range));
    CO_TRY(check_range(std::max(range.from, range.to), range.length));
    const Result<void> cloned = co_await files.backend().clone(from.state(), to.state(), range);
    to.write_back()->note_server_change();
    co_return cloned;
}

io::Task<uint64_t> seek(FileSystem& files, File& file, uint64_t offset, Content content) {
    if (offset > INT64_MAX) co_return Error(Layer::usage, ENXIO);
    CO_TRY(co_await file.write_back()->sync());
    co_return co_await files.backend().seek(file.state(), offset, content);
}

io::Task<void> set_space(FileSystem& files, File& file, uint64_t offset, uint64_t length, Content content) {
    if (length == 0) co_return Error(Layer::usage, EINVAL, "the length is 0");
    CO_TRY(file.check_writable(offset, length));
    CO_ASSIGN(const auto change, co_await file.write_back()->begin_direct_change());
    CO_TRY(co_await file.write_back()->sync());
    const Result<void> outcome = co_await files.backend().set_space(file.state(), offset, length, content);
    file.write_back()->note_server_change();
    co_return outcome;
}

} // namespace nfsrdma
