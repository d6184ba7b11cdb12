// Reading and writing open files, with the credential of whoever opened them.
#include <fcntl.h>

#include "fuse/operations.hpp"
#include "rpc/io/detachable.hpp"

namespace nfsrdma::fuse {
namespace {

// A smaller transfer is copied, so that it does not pin a whole request buffer.
constexpr size_t least_in_place = size_t{128} << 10;
// The reply's count has 32 bits.
constexpr size_t largest_copy = size_t{1} << 30;

// Only fuse_direct_io() names an owner. O_DIRECT does not tell: it comes with a mapping's READs too, and
// F_SETFL can change it in the middle of a call.
bool bypasses_pages(const fuse_file_info& info) {
    return info.lock_owner != 0;
}

io::Task<void> read_file(Request& request, InodeRef inode, size_t size, uint64_t offset, FileRef handle,
                         int flags, bool fills_pages, io::Slice reply_room) {
    Connection& connection = request.connection;
    if (fills_pages) ++KernelInode::of(*inode).page_fills;
    CO_ASSIGN(const auto permit, co_await connection.read_budget.acquire_unless_cancelled(size));
    io::Buffer buffer;
    if (size >= least_in_place && size <= reply_room.size && !request.is_answered()) {
        request.will_fill_reply_room();
    } else {
        CO_ASSIGN(buffer, connection.superblock.environment.buffers.acquire(size));
    }
    const io::Slice room = buffer ? buffer.first(size) : reply_room.sub(0, size);
    const io::Payload destination(room);
    std::optional<size_t> kept;
    if ((flags & O_DIRECT) == 0) kept = handle->file->read_written(offset, destination);
    size_t count = kept.value_or(0);
    if (!kept) {
        CO_ASSIGN(count, co_await handle->file->read(offset, destination));
    }
    if (count < size) KernelInode::of(*inode).size.note_end_of_file(offset + count);
    const std::span data(reinterpret_cast<const char*>(room.data), count);
    // A lone read gains nothing from a hand-over.
    Worker* worker =
        count >= least_bulk && connection.read_budget.used() > size ? connection.next_worker() : nullptr;
    if (worker != nullptr) co_return co_await request.reply_through(*worker, data);
    request.reply(fuse_reply_buf, data.data(), data.size());
    co_return {};
}

// The kernel appends at the size that it last took in, which may be out of date, so every append goes to the
// inode's. Below any size that the kernel can have, the write is one with RWF_NOAPPEND.
bool is_append(Inode& inode, uint64_t offset, int flags) {
    return (flags & O_APPEND) != 0 && offset >= KernelInode::of(inode).size.at_least();
}

io::Task<void> tell_kernel(InodeRef inode, io::Task<void> (vfs::KernelCache::*what)(const Inode&)) {
    co_return co_await (inode->superblock.kernel().*what)(*inode);
}

// A cancellation ends the wait: the pages' WRITEs may be waiting for an orphan.
io::Task<void> drop_pages(const InodeRef& inode) {
    return io::detachable(inode->superblock.background, tell_kernel(inode, &vfs::KernelCache::drop_pages));
}

// Under FOPEN_DIRECT_IO the kernel drops pages at best as it submits a write, and until Linux 6.6 never.
// Dropping one waits for its READ, which needs room among the background requests that these writes may be
// filling.
io::Task<void> drop_overwritten_pages(Connection& connection, InodeRef inode) {
    const uint64_t filled = KernelInode::of(*inode).page_fills;
    if (connection.writes_awaiting_pages >= background_requests / 2) {
        inode->superblock.kernel().expire_pages(*inode);
        co_return {};
    }
    ++connection.writes_awaiting_pages;
    const Result<void> dropped = co_await drop_pages(inode);
    --connection.writes_awaiting_pages;
    if (dropped) KernelInode::of(*inode).page_fills_dropped = filled;
    co_return {};
}

// `data` lies in `owner`, the buffer that the request was read into.
io::Task<void> write_file(Request& request, InodeRef inode, FileRef handle, uint64_t asked_offset,
                          io::Slice data, io::Buffer owner, int flags, bool is_from_mapping,
                          bool is_from_pages) {
    vfs::OpenFile& file = *handle->file;
    const bool is_direct = (flags & O_DIRECT) != 0;
    // The pieces of one AIO append could come by different cores' queues, and out of order.
    if (is_direct && (flags & O_APPEND) != 0 && request.connection.handshake.uses_io_uring)
        co_return Error(Layer::usage, EINVAL);
    if (is_direct && data.size < least_in_place) {
        CO_ASSIGN(io::Buffer copy, inode->superblock.environment.buffers.acquire(data.size));
        io::Payload(data).copy_to(copy.slice().bytes());
        data = copy.first(data.size);
        owner = std::move(copy);
    }
    // A mapping's pages would be dropped if they were refused for the sake of an earlier failure.
    if (is_from_mapping) file.spare_next_write();

    uint64_t offset = asked_offset;
    if (is_append(*inode, asked_offset, flags)) {
        auto appending = file.append(data, std::move(owner), is_direct);
        CO_ASSIGN(offset, co_await appending);
    } else {
        auto writing =
            is_direct ? file.write_through(offset, data) : file.write(offset, data, std::move(owner));
        CO_TRY(co_await writing);
    }
    if (is_from_pages) {
        ++KernelInode::of(*inode).page_fills;
    } else if (KernelInode::of(*inode).may_have_pages()) {
        (void)co_await drop_overwritten_pages(request.connection, inode);
    }
    // The server clears these, and the kernel would go on honouring them.
    if ((inode->attributes().permissions & (S_ISUID | S_ISGID)) != 0)
        inode->superblock.kernel().expire_attributes(*inode);
    if (request.reply(fuse_reply_write, data.size)) {
        KernelInode::of(*inode).size.note_write(asked_offset + data.size, !is_direct && !is_from_mapping);
        // The kernel's pages have the bytes where it believed that they went.
        if (offset != asked_offset) inode->superblock.kernel().expire_pages(*inode);
    } else {
        inode->invalidate();
    }
    co_return {};
}

void start_write(fuse_req_t request, fuse_ino_t node, const char* data, size_t size, off_t offset,
                 fuse_file_info* info) {
    Connection& connection = Connection::of(request);
    io::Buffer owner = std::move(*connection.incoming);
    const io::Slice whole = owner.slice();
    const io::Slice slice =
        whole.sub(static_cast<size_t>(reinterpret_cast<const std::byte*>(data) - whole.data), size);
    const bool is_from_mapping = connection.heading.is_from_mapping = info->writepage != 0;
    Serve<write_file, Kind::change>::start(request, node, info, offset, slice, std::move(owner),
                                           is_from_mapping ? 0 : info->flags, is_from_mapping,
                                           !bypasses_pages(*info));
}

// A loss counts as seen only if a program is left to see it.
io::Task<void> sync_file(Request& request, InodeRef inode, int /*data_only*/, FileRef handle) {
    vfs::OpenFile& file = *handle->file;
    CO_TRY(co_await file.commit());
    if (file.unseen_by_sync()) co_return {};

    // The lost bytes should be gone from the kernel's pages by the reply.
    (void)co_await drop_pages(inode);

    Result<void> outcome = file.unseen_by_sync();
    if (!outcome && !request.may_be_dying() && request.reply(fuse_reply_err, outcome.error().code()))
        file.mark_errors_seen();
    co_return outcome;
}

// The kernel falls back on reading and writing after EOPNOTSUPP.
io::Task<void> copy_file_range(Request& request, InodeRef /*from_inode*/, uint64_t from_offset, FileRef from,
                               InodeRef inode, uint64_t to_offset, FileRef to, size_t length, int /*flags*/) {
    const CopyRange range{from_offset, to_offset, std::min(length, largest_copy)};
    CO_ASSIGN(const uint64_t copied, co_await vfs::copy_range(*from->file, *to->file, range));
    if (copied > 0) KernelInode::of(*inode).size.note_write(to_offset + copied, false);
    request.reply(fuse_reply_write, copied);
    co_return {};
}

io::Task<void> seek_file(Request& request, InodeRef /*inode*/, uint64_t offset, int whence, FileRef handle) {
    const Result<uint64_t> found =
        co_await vfs::seek(*handle->file, offset, whence == SEEK_DATA ? Content::data : Content::hole);
    if (found) request.reply(fuse_reply_lseek, static_cast<off_t>(*found));
    // After ENOSYS the kernel takes every file to have no holes, which is always a true answer.
    if (!found && found.error().code() == EOPNOTSUPP) request.reply(fuse_reply_err, ENOSYS);
    co_return found ? Result<void>() : found.error();
}

io::Task<void> allocate(Request& /*request*/, InodeRef inode, int mode, uint64_t offset, uint64_t length,
                        FileRef handle) {
    if (mode != 0 && mode != (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE))
        co_return Error(Layer::usage, EOPNOTSUPP);
    CO_TRY(co_await vfs::set_space(*handle->file, offset, length, mode == 0 ? Content::data : Content::hole));
    if (mode == 0) KernelInode::of(*inode).size.note_write(offset + length, false);
    co_return {};
}

} // namespace

io::Task<void> collect_pages(const InodeRef& inode) {
    return io::detachable(inode->superblock.background, tell_kernel(inode, &vfs::KernelCache::collect_pages));
}

bool may_be_mapped_to_write(const Inode& inode) {
    return std::ranges::any_of(inode.contexts,
                               [](const OpenContext& open) { return open.mode.read && open.mode.write; });
}

void add_file_operations(fuse_lowlevel_ops& operations) {
    operations.read = [](fuse_req_t request, fuse_ino_t node, size_t size, off_t offset,
                         fuse_file_info* info) {
        Serve<read_file>::start(request, node, size, offset, info, info->flags, !bypasses_pages(*info),
                                Connection::of(request).reply_room);
    };
    operations.write = start_write;
    operations.copy_file_range = Serve<copy_file_range, Kind::change>::start;
    operations.lseek = Serve<seek_file>::start;
    operations.fallocate = Serve<allocate, Kind::change>::start;
    operations.fsync = Serve<sync_file>::start;
}

} // namespace nfsrdma::fuse
