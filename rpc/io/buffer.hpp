// Page-aligned memory that is recycled with its registrations.
#pragma once

#include <array>
#include <memory>

#include "rpc/io/loop.hpp"
#include "rpc/io/memory.hpp"

namespace nfsrdma::io {

inline constexpr size_t page_size = 4096;

// Anonymous pages that a child process does not inherit: they may be pinned.
class Pages : public ListHook<>, NonMovable {
public:
    static Result<std::unique_ptr<Pages>> allocate(size_t size);

    Slice slice() { return region_.slice(); }

private:
    struct Unmap {
        size_t size;
        void operator()(std::byte* data) const;
    };
    using Mapping = std::unique_ptr<std::byte, Unmap>;

    Pages(Mapping mapping, size_t size) : mapping_(std::move(mapping)), region_({mapping_.get(), size}) {}

    Mapping mapping_;
    Region region_; // after the mapping, so that it is deregistered first
};

class BufferPool;

// A lease on pool memory, which must end before the pool does.
class Buffer {
public:
    Buffer() = default;

    explicit operator bool() const { return pages_ != nullptr; }
    // The whole lease: at least what was asked for.
    Slice slice() const { return pages_->slice(); }
    Slice first(size_t size) const { return slice().sub(0, size); }
    size_t capacity() const { return slice().size; }

private:
    friend BufferPool;
    struct GiveBack {
        BufferPool* pool;
        void operator()(Pages* pages) const;
    };

    Buffer(BufferPool& pool, Pages& pages) : pages_(&pages, GiveBack{&pool}) {}

    std::unique_ptr<Pages, GiveBack> pages_;
};

// Never waits: each of its users bounds its own share, so that none can starve another of the
// memory that it needs in order to finish. Memory that lies unused goes back to the system.
class BufferPool : NonMovable {
public:
    explicit BufferPool(Loop& loop) : trim_timer_(loop, Callback::to<&BufferPool::trim>(this)) {}
    ~BufferPool();

    Result<Buffer> acquire(size_t size);
    // The capacity of the buffer that acquire() gives for this size.
    static size_t capacity_for(size_t size);

private:
    friend Buffer;
    struct SizeClass {
        List<Pages> recent; // given back since the last trim
        List<Pages> stale;
    };

    void give_back(Pages& pages);
    void trim();

    std::array<SizeClass, 64> classes_;
    Timer trim_timer_;
};

} // namespace nfsrdma::io
