// Copies and holes, which the server makes by itself.
#include "lib/proto/backend.hpp"
#include "lib/vfs/operations.hpp"

namespace nfsrdma::vfs {
namespace {

// No single call should come near a timeout.
constexpr uint64_t largest_copy = uint64_t{64} << 20;

Result<void> check_range(uint64_t offset, uint64_t length) {
    if (beyond_any_file(offset, length)) return Error(Layer::usage, EFBIG);
    return {};
}

// Buffered data is committed first: sent again after a restart, it would undo the server's work.
io::Task<io::Semaphore::Permit> prepare(OpenFile& from, OpenFile& to, CopyRange range) {
    if (!from.mode().read) co_return Error(Layer::usage, EBADF, "the source is not open for reading");
    CO_TRY(to.check_writable(range.to, 0));
    CO_TRY(check_range(range.from, 0));
    CO_ASSIGN(auto change, co_await to.inode().write_back->begin_direct_change());
    CO_TRY(co_await from.inode().write_out());
    CO_TRY(co_await to.inode().write_out());
    co_return change;
}

} // namespace

io::Task<uint64_t> copy_range(OpenFile& from, OpenFile& to, CopyRange range) {
    CO_ASSIGN(const auto change, co_await prepare(from, to, range));
    // The protocol makes a range beyond the source's end an error.
    CO_ASSIGN(const Attributes source, co_await refresh_aside(from.inode(), from.context().caller()));
    range.length = std::min(range.length, source.size - std::min(source.size, range.from));
    CO_TRY(check_range(range.to, range.length));
    const bool overlaps = range.from < range.to + range.length && range.to < range.from + range.length;
    if (overlaps && &from.inode() == &to.inode())
        co_return Error(Layer::usage, EINVAL, "the two ranges overlap");

    uint64_t done = 0;
    while (done < range.length) {
        const CopyRange piece{range.from + done, range.to + done,
                              std::min(range.length - done, largest_copy)};
        const Result<uint64_t> copied =
            co_await to.inode().superblock.engine.copy(from.context(), to.context(), piece);
        to.inode().note_server_change(copied.value_or(0) > 0 ? piece.to + *copied : 0);
        if (!copied) co_return copied;
        done += *copied;
        if (*copied < piece.length) break;
    }
    co_return done;
}

io::Task<void> clone_range(OpenFile& from, OpenFile& to, CopyRange range) {
    CO_ASSIGN(const auto change, co_await prepare(from, to, range));
    CO_TRY(check_range(std::max(range.from, range.to), range.length));
    CO_ASSIGN(Extensions* const server, to.inode().superblock.backend().extensions());
    const Result<void> cloned = co_await server->clone(from.context(), to.context(), range);
    to.inode().note_server_change(0);
    co_return cloned;
}

io::Task<uint64_t> seek(OpenFile& file, uint64_t offset, Content content) {
    if (offset > INT64_MAX) co_return Error(Layer::usage, ENXIO);
    CO_TRY(co_await file.inode().write_out());
    CO_ASSIGN(Extensions* const server, file.inode().superblock.backend().extensions());
    co_return co_await server->seek(file.context(), offset, content);
}

io::Task<void> set_space(OpenFile& file, uint64_t offset, uint64_t length, Content content) {
    Inode& inode = file.inode();
    if (length == 0) co_return Error(Layer::usage, EINVAL, "the length is 0");
    CO_TRY(file.check_writable(offset, length));
    CO_ASSIGN(const auto change, co_await inode.write_back->begin_direct_change());
    CO_TRY(co_await inode.write_out());
    CO_ASSIGN(Extensions* const server, inode.superblock.backend().extensions());
    const Result<void> outcome = co_await server->set_space(file.context(), offset, length, content);
    inode.note_server_change(outcome && content == Content::data ? offset + length : 0);
    co_return outcome;
}

} // namespace nfsrdma::vfs
