#include "rpc/io/frame_pool.hpp"

#include <sanitizer/asan_interface.h>

#include <array>
#include <new>
#include <utility>

namespace nfsrdma::io {
namespace {

constexpr size_t granule = 256;
constexpr size_t class_count = 32;
constexpr size_t max_idle_bytes = size_t{4} << 20;

struct IdleFrame {
    IdleFrame* next;
};

// Trivial, so that reaching it needs no check of whether the thread has made it yet.
struct Pool {
    std::array<IdleFrame*, class_count> idle{};
    size_t room = 0;
    bool is_open = false;

    void* take(size_t index) {
        ASAN_UNPOISON_MEMORY_REGION(idle[index], index * granule);
        room += index * granule;
        return std::exchange(idle[index], idle[index]->next);
    }
};

constinit thread_local Pool pool;

struct PoolCloser {
    PoolCloser() = default;
    PoolCloser(const PoolCloser&) = delete;
    PoolCloser& operator=(const PoolCloser&) = delete;
    // Leaves no room, so that a client closed by a later destructor frees its frames directly.
    ~PoolCloser() {
        for (size_t index = 0; index < class_count; ++index) {
            while (pool.idle[index] != nullptr) operator delete(pool.take(index));
        }
        pool.room = 0;
    }
};

void open_pool() {
    thread_local const PoolCloser closer;
    pool.is_open = true;
    pool.room = max_idle_bytes;
}

size_t frame_class_of(size_t size) {
    return (size + granule - 1) / granule;
}

} // namespace

void* allocate_frame(size_t size) noexcept {
    Pool& own = pool;
    const size_t index = frame_class_of(size);
    if (index < class_count && own.idle[index] != nullptr) return own.take(index);
    return operator new(index * granule, std::nothrow);
}

void release_frame(void* frame, size_t size) noexcept {
    Pool& own = pool;
    const size_t index = frame_class_of(size);
    if (index >= class_count || own.room < index * granule) [[unlikely]] {
        if (!own.is_open) open_pool();
        operator delete(frame);
        return;
    }
    own.room -= index * granule;
    own.idle[index] = new (frame) IdleFrame{own.idle[index]};
    ASAN_POISON_MEMORY_REGION(frame, index * granule);
}

} // namespace nfsrdma::io
