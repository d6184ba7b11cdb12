// Writing out pages that were changed through a mapping. Each is copied, and nobody waits for its request.
#include "tests/simulation/cluster/kernel/inode.hpp"

namespace nfsrdma::simulation::cluster::kernel {

// As fuse_writepages().
io::Task<void> Inode::write_dirty_pages() {
    const InodeRef held = shared_from_this();
    std::vector<uint64_t> dirty;
    for (const auto& [index, page] : pages_) {
        if (page->is_dirty) dirty.push_back(index);
    }
    for (const uint64_t index : dirty) {
        CO_ASSIGN(const PageRef page, co_await lock_page(index, false));
        if (!page) continue;
        if (page->is_dirty) start_page_write(index, *page);
        unlock(*page);
    }
    co_return {};
}

// As fuse_wait_on_page_writeback().
io::Task<void> Inode::await_page_write(uint64_t index) {
    while (being_written_.contains(index)) co_await superblock.changed.wait();
    co_return {};
}

// As fuse_writepage_locked(), which takes whichever file was last mapped for writing.
void Inode::start_page_write(uint64_t index, Page& page) {
    std::erase_if(mapped_for_writing_, [](const std::weak_ptr<File>& file) { return file.expired(); });
    require(!mapped_for_writing_.empty(), "the model has a dirty page without a mapping");
    page.is_dirty = false;
    being_written_.insert(index);
    queued_writes_.push_back({index, page.bytes, mapped_for_writing_.back().lock()});
    send_page_writes();
}

// As fuse_send_writepage(), which cuts each at the kernel's size, and fuse_writepage_end().
void Inode::send_page_writes() {
    for (; !are_page_writes_blocked_ && !queued_writes_.empty(); queued_writes_.pop_front()) {
        PageWrite& write = queued_writes_.front();
        const uint64_t offset = write.index * page_size;
        const auto finish = [this, index = write.index, file = write.file] {
            being_written_.erase(being_written_.find(index));
            superblock.changed.notify_all();
        };
        if (offset >= size_) {
            finish();
            continue;
        }
        write.bytes.resize(std::min<uint64_t>(page_size, size_ - offset));
        superblock.world.note("kernel: mapped pages written", number, write.index);
        const fuse_write_in request{write.file->handle, offset, static_cast<uint32_t>(write.bytes.size()),
                                    FUSE_WRITE_CACHE};
        superblock.device.send(nullptr, FUSE_WRITE, node, pack(request, write.bytes),
                               [this, finish](const Result<Blob>& reply) {
                                   if (!reply) {
                                       ++errors_;
                                       last_error_ = reply.error().code();
                                       has_unseen_error_ = has_error_for_close_ = true;
                                   }
                                   invalidate_attributes(STATX_MTIME | STATX_CTIME | STATX_BLOCKS);
                                   finish();
                               });
    }
}

// As fuse_set_nowrite().
io::Task<void> Inode::block_page_writes() {
    are_page_writes_blocked_ = true;
    while (being_written_.size() > queued_writes_.size()) co_await superblock.changed.wait();
    co_return {};
}

void Inode::resume_page_writes() {
    are_page_writes_blocked_ = false;
    send_page_writes();
}

// As fuse_sync_writes().
io::Task<void> Inode::await_page_writes() {
    CO_TRY(co_await block_page_writes());
    resume_page_writes();
    co_return {};
}

Result<void> Inode::take_error() {
    if (std::exchange(has_error_for_close_, false)) return failure(last_error_);
    return {};
}

Result<void> Inode::take_error(File& file) {
    has_error_for_close_ = false;
    if (std::exchange(file.errors_seen, errors_) == errors_) return {};
    has_unseen_error_ = false;
    return failure(last_error_);
}

} // namespace nfsrdma::simulation::cluster::kernel
