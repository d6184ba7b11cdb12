#include "compat/libnfs/buffer_pool.hpp"

#include <bit>
#include <cstring>

#include "compat/libnfs/context.hpp"

namespace nfsrdma::libnfs {

BufferPool::~BufferPool() {
    for (const std::vector<void*>& buffers : idle_[0]) {
        for (void* memory : buffers) ::operator delete(memory);
    }
}

BufferPool::Buffer BufferPool::take(Use use, size_t size) {
    const auto order = static_cast<uint8_t>(std::bit_width(std::max(size, size_t{1} << smallest_order) - 1));
    if (order > largest_order) return {::operator new(size), {this, order, false}};
    const bool is_registered = use == Use::read;
    void* memory = nullptr;
    if (std::vector<void*>& buffers = idle(is_registered, order); !buffers.empty()) {
        memory = buffers.back();
        buffers.pop_back();
        idle_bytes_ -= size_t{1} << order;
    } else if (!is_registered || nfsrdma_alloc(context_.client, size_t{1} << order, &memory) < 0) {
        return {::operator new(size_t{1} << order), {this, order, false}};
    }
    return {memory, {this, order, is_registered}};
}

BufferPool::Buffer BufferPool::copy_of(const void* bytes, size_t size) {
    Buffer buffer = take(Use::write, size);
    std::memcpy(buffer.get(), bytes, size);
    return buffer;
}

void BufferPool::give_back(void* memory, Return kind) noexcept {
    if (kind.order <= largest_order && idle_bytes_ < most_idle_bytes) {
        try {
            idle(kind.is_registered, kind.order).push_back(memory);
            idle_bytes_ += size_t{1} << kind.order;
            return;
        } catch (const std::bad_alloc&) { // NOLINT(bugprone-empty-catch): it is freed below
        }
    }
    if (kind.is_registered) {
        nfsrdma_free(context_.client, memory);
    } else {
        ::operator delete(memory);
    }
}

void BufferPool::forget_registered() {
    for (uint8_t order = smallest_order; order <= largest_order; ++order) {
        idle_bytes_ -= idle(true, order).size() << order;
        idle(true, order).clear();
    }
}

} // namespace nfsrdma::libnfs
