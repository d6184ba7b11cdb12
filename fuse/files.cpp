// Reading and writing open files, with the credential of whoever opened them.
#include <fcntl.h>

#include "fuse/operations.hpp"
#include "lib/core/server_side.hpp"

namespace nfsrdma::fuse {
namespace {

// A smaller direct write is copied, so that it does not pin a whole request buffer.
constexpr size_t least_direct_in_place = size_t{128} << 10;
// The reply's count has 32 bits.
constexpr size_t largest_copy = size_t{1} << 30;

io::Task<void> read_file(Request& request, NodeRef /*node*/, size_t size, uint64_t offset, FileRef handle) {
    Volume& volume = request.volume;
    const auto permit = co_await volume.read_budget.acquire(size);
    CO_ASSIGN(const io::Buffer buffer, volume.environment.buffers.acquire(size));
    const io::Payload destination(buffer.first(size));
    CO_ASSIGN(const size_t count, co_await handle->file->read(offset, destination));
    const std::span data(reinterpret_cast<const char*>(buffer.slice().data), count);
    // A lone read gains nothing from a hand-over.
    Lane* lane = count >= least_bulk && volume.read_budget.used() > size ? volume.copiers.next() : nullptr;
    if (lane != nullptr) co_return co_await request.reply_through(*lane, data);
    request.reply(fuse_reply_buf, data.data(), data.size());
    co_return {};
}

// The kernel appends at the size that it last heard of, even when a lock has since shown us another.
// Its pages are then wrong, but it asks before the next read, and drops them on seeing the size.
uint64_t place_append(Node& node, uint64_t offset, size_t size) {
    const bool is_at_its_end =
        offset == node.kernel_size || offset == node.kernel_append_end; // not so for RWF_NOAPPEND
    if (!is_at_its_end) return offset;
    node.kernel_append_end = offset + size;
    return node.attributes.size;
}

// `data` lies in `owner`, the buffer that the request was read into.
io::Task<void> write_file(Request& request, FileRef handle, uint64_t asked_offset, io::Slice data,
                          io::Buffer owner, int flags) {
    const bool is_direct = (flags & O_DIRECT) != 0;
    if (is_direct && data.size < least_direct_in_place) {
        CO_ASSIGN(io::Buffer copy, request.volume.environment.buffers.acquire(data.size));
        io::Payload(data).copy_to(copy.slice().bytes());
        data = copy.first(data.size);
        owner = std::move(copy);
    }
    Node& node = *handle->node;
    // The kernel's pages take the new bytes whether or not the server ever does.
    node.cached_pages.reset();
    const uint64_t offset =
        (flags & O_APPEND) != 0 ? place_append(node, asked_offset, data.size) : asked_offset;
    const uint64_t old_size =
        std::exchange(node.attributes.size, std::max(node.attributes.size, offset + data.size));
    ++node.writes;
    auto writing = is_direct ? handle->file->write_through(offset, data)
                             : handle->file->write(offset, data, std::move(owner));
    const Result<void> written = co_await writing;
    --node.writes;
    if (!written && node.attributes.size == offset + data.size) node.attributes.size = old_size;
    CO_TRY(written);
    node.kernel_size = std::max(node.kernel_size, asked_offset + data.size);
    request.reply(fuse_reply_write, data.size);
    co_return {};
}

void start_write(fuse_req_t request, fuse_ino_t /*node*/, const char* data, size_t size, off_t offset,
                 fuse_file_info* info) {
    io::Buffer owner = std::move(Requests::of(request).incoming);
    const io::Slice whole = owner.slice();
    const io::Slice slice =
        whole.sub(static_cast<size_t>(reinterpret_cast<const std::byte*>(data) - whole.data), size);
    Serve<write_file>::start(request, info, offset, slice, std::move(owner),
                             info->writepage != 0 ? 0 : info->flags);
}

io::Task<void> sync_file(Request& /*request*/, NodeRef /*node*/, int /*data_only*/, FileRef handle) {
    co_return co_await handle->file->sync();
}

void note_extended(Node& node, uint64_t end) {
    node.kernel_size = std::max(node.kernel_size, end);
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
    operations.copy_file_range = Serve<copy_file_range>::start;
    operations.lseek = Serve<seek_file>::start;
    operations.fallocate = Serve<allocate>::start;
    operations.fsync = Serve<sync_file>::start;
}

} // namespace nfsrdma::fuse
