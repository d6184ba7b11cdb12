// Reading and writing through the page cache, and past it.
#include <fcntl.h>

#include "tests/simulation/cluster/kernel/inode.hpp"

namespace nfsrdma::simulation::cluster::kernel {
namespace {

// fuse_direct_io() names its caller's table of descriptors. Which one it is does not matter to a transfer.
constexpr uint64_t direct_owner = 1;

Blob read_request(const File& file, uint64_t offset, size_t size, uint64_t owner = 0) {
    return pack(fuse_read_in{.fh = file.handle,
                             .offset = offset,
                             .size = static_cast<uint32_t>(size),
                             .lock_owner = owner,
                             .flags = static_cast<uint32_t>(file.flags)});
}

// How much of the range lies in its first page.
size_t part_in_page(uint64_t offset, uint64_t end) {
    return std::min<uint64_t>(end - offset, page_size - offset % page_size);
}

} // namespace

Inode::PageRef Inode::find_page(uint64_t index) const {
    const auto found = pages_.find(index);
    return found != pages_.end() ? found->second : nullptr;
}

// Null if there is none, by the time that its lock is free.
io::Task<Inode::PageRef> Inode::lock_page(uint64_t index, bool creates) {
    PageRef page;
    while ((page = find_page(index)) && page->is_locked) co_await superblock.changed.wait();
    if (!page && creates) pages_[index] = page = std::make_shared<Page>();
    if (page) page->is_locked = true;
    co_return page;
}

void Inode::unlock(Page& page) {
    page.is_locked = false;
    superblock.changed.notify_all();
}

// From a READ's reply, beyond which the page has zeros.
void Inode::fill(Page& page, io::ConstBytes data, size_t from) {
    data = data.subspan(std::min(from, data.size()));
    std::ranges::fill(page.bytes, std::byte{});
    io::copy_bytes(data.first(std::min(data.size(), page_size)), page.bytes.data());
    page.is_up_to_date = true;
}

// As fuse_readahead(). The request keeps the file from being released, and no signal ends it.
io::Task<void> Inode::read_ahead(Thread& thread, FileRef file, uint64_t first) {
    const uint64_t limit = first + superblock.world.dice.between(1, 4);
    std::vector<PageRef> window;
    for (uint64_t index = first; index < limit && index * page_size < size_ && !find_page(index); ++index) {
        window.push_back(pages_[index] = std::make_shared<Page>());
        window.back()->is_locked = true;
    }
    for (size_t i = 0; i < window.size(); ++i) CO_TRY(co_await await_page_write(first + i));
    const uint64_t offset = first * page_size;
    const size_t size = window.size() * page_size;
    auto done = [this, file, window, offset, size,
                 version = superblock.versions.attributes](const Result<Blob>& reply) {
        if (reply && reply->size() < size) note_short_read(offset + reply->size(), version);
        invalidate_attributes(STATX_ATIME);
        for (size_t i = 0; i < window.size(); ++i) {
            if (reply) fill(*window[i], *reply, i * page_size);
            unlock(*window[i]);
        }
    };
    superblock.device.send(&thread, FUSE_READ, node, read_request(*file, offset, size), std::move(done));
    co_return {};
}

// As filemap_get_pages() and fuse_read_folio(). Null beyond the end of the file.
io::Task<Inode::PageRef> Inode::read_page(Thread& thread, FileRef file, uint64_t index) {
    while (index * page_size < size_) {
        if (!find_page(index)) CO_TRY(co_await read_ahead(thread, file, index));
        const PageRef page = find_page(index);
        if (page->is_up_to_date) {
            superblock.world.note("kernel: pages read from the cache", number, index);
            co_return page;
        }
        while (page->is_locked && !thread.is_dying()) co_await superblock.changed.wait();
        if (thread.is_dying()) co_return failure(EINTR);
        if (page->is_up_to_date) co_return page;
        if (page != find_page(index)) continue;

        page->is_locked = true;
        CO_TRY(co_await await_page_write(index));
        const uint64_t version = superblock.versions.attributes;
        const Result<Blob> reply = co_await superblock.device.call(
            thread, FUSE_READ, node, read_request(*file, index * page_size, page_size));
        if (reply && reply->size() < page_size) note_short_read(index * page_size + reply->size(), version);
        if (reply) fill(*page, *reply, 0);
        invalidate_attributes(STATX_ATIME);
        unlock(*page);
        co_return reply ? Result<PageRef>(page) : reply.error();
    }
    co_return PageRef();
}

// As fuse_file_read_iter().
io::Task<Blob> Inode::read(Thread& thread, FileRef file, uint64_t offset, size_t size) {
    const uint64_t end = offset + size;
    if (file->is_direct()) {
        CO_TRY(co_await write_dirty_pages());
        if (!being_written_.empty()) {
            const auto held = co_await lock();
            CO_TRY(co_await await_page_writes());
        }
        co_return co_await superblock.device.call(thread, FUSE_READ, node,
                                                  read_request(*file, offset, size, direct_owner));
    }
    if ((superblock.flags & FUSE_AUTO_INVAL_DATA) != 0 || end > size_)
        CO_TRY(co_await update_attributes(thread, file.get(), STATX_SIZE));
    Blob data;
    while (offset < std::min(end, size_)) {
        CO_ASSIGN(const PageRef page, co_await read_page(thread, file, offset / page_size));
        if (!page || offset >= size_) break;
        const auto part =
            std::span(page->bytes).subspan(offset % page_size, part_in_page(offset, std::min(end, size_)));
        data.insert(data.end(), part.begin(), part.end());
        offset += part.size();
    }
    co_return data;
}

// Nothing in it says that the write is one with RWF_APPEND.
io::Task<size_t> Inode::send_write(Thread& thread, const File& file, uint64_t offset, io::ConstBytes data,
                                   uint64_t owner) {
    const fuse_write_in request{.fh = file.handle,
                                .offset = offset,
                                .size = static_cast<uint32_t>(data.size()),
                                .lock_owner = owner,
                                .flags = static_cast<uint32_t>(file.flags)};
    CO_ASSIGN(const Blob reply,
              co_await superblock.device.call(thread, FUSE_WRITE, node, pack(request, data)));
    require(unpack<fuse_write_out>(reply).size == data.size(), "the daemon took only part of a write");
    co_return data.size();
}

// As fuse_fill_write_pages() and fuse_send_write_pages(): one request, which ends at the first page that is
// not up to date. Only that page stays locked meanwhile.
io::Task<size_t> Inode::write_pages(Thread& thread, const File& file, uint64_t offset, io::ConstBytes data) {
    std::vector<PageRef> pages;
    PageRef locked;
    size_t count = 0;
    while (count < data.size() && !locked) {
        const uint64_t at = offset + count;
        const size_t part = part_in_page(at, offset + data.size());
        CO_ASSIGN(const PageRef page, co_await lock_page(at / page_size, true));
        io::copy_bytes(data.subspan(count, part), &page->bytes[at % page_size]);
        count += part;
        page->is_up_to_date = page->is_up_to_date || part == page_size;
        pages.push_back(page);
        if (page->is_up_to_date) {
            unlock(*page);
        } else {
            locked = page;
        }
    }
    for (size_t i = 0; i < pages.size(); ++i) CO_TRY(co_await await_page_write(offset / page_size + i));
    const Result<size_t> written = co_await send_write(thread, file, offset, data.first(count));
    for (const PageRef& page : pages) page->is_up_to_date = page->is_up_to_date && written;
    if (locked) unlock(*locked);
    co_return written;
}

// As fuse_direct_io().
io::Task<void> Inode::write_directly(Thread& thread, const File& file, uint64_t offset, io::ConstBytes data) {
    const uint64_t end = offset + data.size();
    CO_TRY(co_await write_dirty_pages());
    CO_TRY(co_await await_page_writes());
    CO_TRY(co_await invalidate_pages(offset, end));
    const Result<size_t> written = co_await send_write(thread, file, offset, data, direct_owner);
    if (written) CO_TRY(co_await invalidate_pages(offset, end));
    note_write(end, written.value_or(0));
    co_return written ? Result<void>() : written.error();
}

// As fuse_file_write_iter() and fuse_perform_write(). An append goes to the kernel's own size, for which it
// does not ask. A write that is cut short gives the error that stopped it.
io::Task<void> Inode::write(Thread& thread, FileRef file, std::optional<uint64_t> offset, Blob data) {
    const auto held = co_await lock();
    const uint64_t start = (file->flags & O_APPEND) != 0 ? size_ : offset.value_or(size_);
    if (file->is_direct()) co_return co_await write_directly(thread, *file, start, data);
    if (start > size_) CO_TRY(co_await truncate_pages(size_, start));
    if (start + data.size() > size_) is_size_unstable_ = true;
    size_t done = 0;
    Result<size_t> written = 0;
    while (written && done < data.size()) {
        written = co_await write_pages(thread, *file, start + done, io::ConstBytes(data).subspan(done));
        done += written.value_or(0);
    }
    note_write(start + done, done);
    is_size_unstable_ = false;
    co_return written ? Result<void>() : written.error();
}

// As filemap_fault(), which asks for no attributes.
io::Task<Inode::PageRef> Inode::fault(Thread& thread, FileRef file, uint64_t index) {
    if (!std::exchange(file->is_mapped, true) && (file->flags & O_ACCMODE) == O_RDWR)
        mapped_for_writing_.push_back(file);
    for (;;) {
        const Result<PageRef> read = co_await read_page(thread, file, index);
        if (!read || !*read) co_return failure(EFAULT);
        CO_ASSIGN(const PageRef page, co_await lock_page(index, false));
        if (!page) continue;
        if (page->is_up_to_date && index * page_size < size_) co_return page;
        unlock(*page);
    }
}

io::Task<Blob> Inode::load(Thread& thread, FileRef file, uint64_t offset, size_t size) {
    Blob data;
    for (const uint64_t end = offset + size; offset < end;) {
        CO_ASSIGN(const PageRef page, co_await fault(thread, file, offset / page_size));
        const auto part = std::span(page->bytes).subspan(offset % page_size, part_in_page(offset, end));
        data.insert(data.end(), part.begin(), part.end());
        offset += part.size();
        unlock(*page);
    }
    co_return data;
}

// As fuse_page_mkwrite().
io::Task<void> Inode::store(Thread& thread, FileRef file, uint64_t offset, Blob data) {
    for (io::ConstBytes rest = data; !rest.empty();) {
        CO_ASSIGN(const PageRef page, co_await fault(thread, file, offset / page_size));
        CO_TRY(co_await await_page_write(offset / page_size));
        const size_t part = part_in_page(offset, offset + rest.size());
        io::copy_bytes(rest.first(part), &page->bytes[offset % page_size]);
        page->is_dirty = true;
        unlock(*page);
        offset += part;
        rest = rest.subspan(part);
    }
    co_return {};
}

// As invalidate_inode_pages2_range(), which waits for each page's lock, and fuse_launder_folio().
io::Task<void> Inode::invalidate_pages(uint64_t start, uint64_t end) {
    for (uint64_t index = start / page_size;; ++index) {
        const auto next = pages_.lower_bound(index);
        if (next == pages_.end() || next->first * page_size >= end) co_return {};
        index = next->first;
        CO_ASSIGN(const PageRef page, co_await lock_page(index, false));
        if (!page) continue;
        if (page->is_dirty) {
            CO_TRY(co_await await_page_write(index));
            start_page_write(index, *page);
            CO_TRY(co_await await_page_write(index));
        }
        pages_.erase(index);
        unlock(*page);
    }
}

// As truncate_inode_pages_range(): even a dirty page goes, and one that is partly in the range gets zeros.
io::Task<void> Inode::truncate_pages(uint64_t start, uint64_t end) {
    for (uint64_t index = start / page_size;; ++index) {
        const auto next = pages_.lower_bound(index);
        if (next == pages_.end() || next->first * page_size >= end) co_return {};
        index = next->first;
        CO_ASSIGN(const PageRef page, co_await lock_page(index, false));
        if (!page) continue;
        const uint64_t from = std::max(start, index * page_size);
        const size_t part = part_in_page(from, end);
        if (part == page_size) {
            pages_.erase(index);
        } else {
            std::fill_n(&page->bytes[from % page_size], part, std::byte{});
        }
        unlock(*page);
    }
}

void Inode::drop_clean_pages() {
    std::erase_if(pages_,
                  [](const auto& item) { return item.second.use_count() == 1 && !item.second->is_dirty; });
}

} // namespace nfsrdma::simulation::cluster::kernel
