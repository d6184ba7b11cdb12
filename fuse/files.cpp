// Reading and writing open files, with the credential of whoever opened them.
#include <fcntl.h>

#include "fuse/operations.hpp"
#include "fuse/process.hpp"
#include "lib/core/server_side.hpp"
#include "rpc/io/detachable.hpp"

namespace nfsrdma::fuse {
namespace {

// A smaller direct write is copied, so that it does not pin a whole request buffer.
constexpr size_t least_direct_in_place = size_t{128} << 10;
// The reply's count has 32 bits.
constexpr size_t largest_copy = size_t{1} << 30;
constexpr std::chrono::seconds patience_with_pages{1};

io::Task<void> read_file(Request& request, NodeRef node, size_t size, uint64_t offset, FileRef handle) {
    Volume& volume = request.volume;
    CO_ASSIGN(const auto permit, co_await volume.read_budget.acquire_unless_cancelled(size));
    CO_ASSIGN(const io::Buffer buffer, volume.environment.buffers.acquire(size));
    const io::Payload destination(buffer.first(size));
    CO_ASSIGN(const size_t count, co_await handle->file->read(offset, destination));
    if (count < size) node->kernel_size.note_end_of_file(offset + count);
    const std::span data(reinterpret_cast<const char*>(buffer.slice().data), count);
    // A lone read gains nothing from a hand-over.
    Lane* lane = count >= least_bulk && volume.read_budget.used() > size ? volume.copiers.next() : nullptr;
    if (lane != nullptr) co_return co_await request.reply_through(*lane, data);
    request.reply(fuse_reply_buf, data.data(), data.size());
    co_return {};
}

// The kernel appends at the size that it last took in, which may be out of date, so every append goes to the
// node's. Below any size that the kernel can have, the write is one with RWF_NOAPPEND.
bool is_append(const Node& node, uint64_t offset, int flags) {
    return (flags & O_APPEND) != 0 && offset >= node.kernel_size.at_least();
}

io::Task<void> await_size(Volume& volume, Node& node, File& file) {
    CO_ASSIGN(const auto turn, co_await volume.placing_appends.acquire_unless_cancelled());
    const Caller caller = file.state().caller();
    if (node.is_stale) CO_TRY(co_await volume.revalidate(node, caller));
    while (node.truncating_opens > 0) CO_TRY(co_await volume.size_settled.wait_unless_cancelled());
    co_return {};
}

// `data` lies in `owner`, the buffer that the request was read into.
io::Task<void> write_file(Request& request, NodeRef node, FileRef handle, uint64_t asked_offset,
                          io::Slice data, io::Buffer owner, int flags, bool is_from_mapping) {
    Volume& volume = request.volume;
    File& file = *handle->file;
    const bool is_direct = (flags & O_DIRECT) != 0;
    if (is_direct && data.size < least_direct_in_place) {
        CO_ASSIGN(io::Buffer copy, volume.environment.buffers.acquire(data.size));
        io::Payload(data).copy_to(copy.slice().bytes());
        data = copy.first(data.size);
        owner = std::move(copy);
    }
    // A mapping's pages would be dropped if they were refused for the sake of an earlier failure.
    if (is_from_mapping) (void)file.write_back()->take_failure_of(file.state());

    const bool appends = is_append(*node, asked_offset, flags);
    if (appends && (node->is_stale || node->truncating_opens > 0 || volume.placing_appends.used() > 0))
        CO_TRY(co_await await_size(volume, *node, file));
    const uint64_t offset = appends ? node->attributes.size : asked_offset;

    node->cached_pages.reset();
    const uint64_t old_size =
        std::exchange(node->attributes.size, std::max(node->attributes.size, offset + data.size));
    ++node->writes;
    if (appends) ++node->appends;
    auto writing = is_direct ? file.write_through(offset, data) : file.write(offset, data, std::move(owner));
    const Result<void> written = co_await writing;
    --node->writes;
    if (appends && --node->appends == 0) volume.size_settled.notify_all();

    if (written && request.reply(fuse_reply_write, data.size)) {
        node->kernel_size.note_write(asked_offset + data.size, !is_direct && !is_from_mapping);
        // The kernel's pages have the bytes where it believed that they went.
        if (offset != asked_offset) volume.notifier.expire_pages(volume.nodes.id_of(*node));
        co_return {};
    }
    if (!written && node->attributes.size == offset + data.size) node->attributes.size = old_size;
    volume.invalidate(*node);
    co_return written;
}

void start_write(fuse_req_t request, fuse_ino_t node, const char* data, size_t size, off_t offset,
                 fuse_file_info* info) {
    io::Buffer owner = std::move(Requests::of(request).incoming);
    const io::Slice whole = owner.slice();
    const io::Slice slice =
        whole.sub(static_cast<size_t>(reinterpret_cast<const std::byte*>(data) - whole.data), size);
    const bool is_from_mapping = info->writepage != 0;
    Serve<write_file, Kind::change>::start(request, node, info, offset, slice, std::move(owner),
                                           is_from_mapping ? 0 : info->flags, is_from_mapping);
}

// A loss counts as seen only if a program is left to see it.
io::Task<void> sync_file(Request& request, NodeRef node, int /*data_only*/, FileRef handle) {
    Volume& volume = request.volume;
    File& file = *handle->file;
    CO_TRY(co_await file.commit());
    if (file.unseen_by_sync()) co_return {};

    // The lost bytes should be gone from the kernel's pages by the reply. The notifier may first be waiting
    // for something that needs the inode's lock, which this caller holds.
    io::Cancellation limit(volume.environment.loop, volume.environment.loop.now() + patience_with_pages);
    auto dropping =
        io::detachable(volume.files().background(), volume.notifier.drop_pages(volume.nodes.id_of(*node)))
            .under(&limit);
    (void)co_await dropping;

    Result<void> outcome = file.unseen_by_sync();
    if (!outcome && !is_being_killed(request.sender.thread) &&
        request.reply(fuse_reply_err, outcome.error().code()))
        file.mark_failures_seen();
    co_return outcome;
}

void note_extended(Node& node, uint64_t end) {
    node.kernel_size.note_write(end, false);
    node.attributes.size = std::max(node.attributes.size, end);
}

// The kernel falls back on reading and writing after EOPNOTSUPP.
io::Task<void> copy_file_range(Request& request, NodeRef /*from_node*/, uint64_t from_offset, FileRef from,
                               NodeRef node, uint64_t to_offset, FileRef to, size_t length, int /*flags*/) {
    const CopyRange range{from_offset, to_offset, std::min(length, largest_copy)};
    const Result<uint64_t> copied =
        co_await copy_range(request.volume.files(), *from->file, *to->file, range);
    request.volume.note_changed(*node);
    if (!copied) co_return copied.error();
    if (*copied > 0) note_extended(*node, to_offset + *copied);
    request.reply(fuse_reply_write, *copied);
    co_return {};
}

io::Task<void> seek_file(Request& request, NodeRef /*node*/, uint64_t offset, int whence, FileRef handle) {
    const Result<uint64_t> found = co_await seek(request.volume.files(), *handle->file, offset,
                                                 whence == SEEK_DATA ? Content::data : Content::hole);
    if (found) request.reply(fuse_reply_lseek, static_cast<off_t>(*found));
    // After ENOSYS the kernel takes every file to have no holes, which is always a true answer.
    if (!found && found.error().code() == EOPNOTSUPP) request.reply(fuse_reply_err, ENOSYS);
    co_return found ? Result<void>() : found.error();
}

io::Task<void> allocate(Request& request, NodeRef node, int mode, uint64_t offset, uint64_t length,
                        FileRef handle) {
    if (mode != 0 && mode != (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE))
        co_return Error(Layer::usage, EOPNOTSUPP);
    const Result<void> outcome = co_await set_space(request.volume.files(), *handle->file, offset, length,
                                                    mode == 0 ? Content::data : Content::hole);
    request.volume.note_changed(*node);
    if (outcome && mode == 0) note_extended(*node, offset + length);
    co_return outcome;
}

} // namespace

void add_file_operations(fuse_lowlevel_ops& operations) {
    operations.read = Serve<read_file>::start;
    operations.write = start_write;
    operations.copy_file_range = Serve<copy_file_range, Kind::change>::start;
    operations.lseek = Serve<seek_file>::start;
    operations.fallocate = Serve<allocate, Kind::change>::start;
    operations.fsync = Serve<sync_file>::start;
}

} // namespace nfsrdma::fuse
