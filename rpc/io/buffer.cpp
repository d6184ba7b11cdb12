#include "rpc/io/buffer.hpp"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <bit>

namespace nfsrdma::io {
namespace {

constexpr std::chrono::seconds trim_interval{5};

// Large buffers have room for headers beside a payload that is a power of two.
constexpr size_t large = size_t{128} << 10;
constexpr size_t headroom = 2 * page_size;

size_t class_of(size_t capacity) {
    return static_cast<size_t>(std::bit_width(capacity)) - 1;
}

} // namespace

void Pages::Unmap::operator()(std::byte* data) const {
    ASAN_UNPOISON_MEMORY_REGION(data, size);
    munmap(data, size);
}

Result<std::unique_ptr<Pages>> Pages::allocate(size_t size) {
    void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) return Error(Layer::system, ENOMEM);
    Mapping mapping(static_cast<std::byte*>(memory), Unmap{size});
    madvise(memory, size, MADV_DONTFORK);
    // A child inherits the poison of its parent's idle buffers, though not their pages.
    ASAN_UNPOISON_MEMORY_REGION(memory, size);
    std::unique_ptr<Pages> pages(new (std::nothrow) Pages(std::move(mapping), size));
    if (!pages) return Error(Layer::system, ENOMEM);
    return pages;
}

void Buffer::GiveBack::operator()(Pages* pages) const {
    pool->give_back(*pages);
}

BufferPool::~BufferPool() {
    trim();
    trim();
}

size_t BufferPool::capacity_for(size_t size) {
    if (size <= large / 2) return std::bit_ceil(std::max(size, page_size));
    return std::max(large, std::bit_ceil(size - headroom)) + headroom;
}

Result<Buffer> BufferPool::acquire(size_t size) {
    const size_t capacity = capacity_for(size);
    SizeClass& idle = classes_[class_of(capacity)];
    List<Pages>& list = idle.recent.empty() ? idle.stale : idle.recent;
    if (list.empty()) {
        TRY_ASSIGN(std::unique_ptr<Pages> fresh, Pages::allocate(capacity));
        return Buffer(*this, *fresh.release());
    }
    Pages& pages = take_front(list);
    ASAN_UNPOISON_MEMORY_REGION(pages.slice().data, capacity);
    return Buffer(*this, pages);
}

void BufferPool::give_back(Pages& pages) {
    ASAN_POISON_MEMORY_REGION(pages.slice().data, pages.slice().size);
    classes_[class_of(pages.slice().size)].recent.push_front(pages);
    if (!trim_timer_.running()) trim_timer_.start_after(trim_interval);
}

void BufferPool::trim() {
    for (SizeClass& idle : classes_) {
        idle.stale.clear_and_dispose(std::default_delete<Pages>());
        idle.stale.swap(idle.recent);
        if (!idle.stale.empty()) trim_timer_.start_after(trim_interval);
    }
}

} // namespace nfsrdma::io
