// Owning pointers to rdma-core's objects.
#pragma once

#include <infiniband/verbs.h>
#include <unistd.h>

#include <memory>

#include "trace/counters.hpp"

namespace nfsrdma::rdma::verbs {

template <auto destroy>
struct Destroy {
    void operator()(auto* object) const { destroy(object); }
};

template <class Object, auto destroy>
using Handle = std::unique_ptr<Object, Destroy<destroy>>;

// ibv_dealloc_mw is static, and so cannot be part of a type that several files share.
inline void free_window(ibv_mw* window) {
    ibv_dealloc_mw(window);
}

using Window = Handle<ibv_mw, free_window>;
// What was pinned for one path, in whole pages, as the kernel charges it.
class PinnedTotal {
public:
    explicit PinnedTotal(trace::Counter& published) : published_(published) { published.set(0); }

    static size_t charge_for(const void* memory, size_t length) {
        const auto page = static_cast<size_t>(getpagesize());
        return (reinterpret_cast<uintptr_t>(memory) % page + length + page - 1) / page * page;
    }
    size_t bytes() const { return bytes_; }
    void add(size_t charge) { published_.set(bytes_ += charge); }
    void subtract(size_t charge) { published_.set(bytes_ -= charge); }

private:
    trace::Counter& published_;
    size_t bytes_ = 0;
};

struct Unpin {
    // Gives 0 or an errno.
    int operator()(ibv_mr* region) const {
        const int code = ibv_dereg_mr(region);
        if (code == 0) total->subtract(charge);
        return code;
    }
    PinnedTotal* total = nullptr;
    size_t charge = 0;
};
using MemoryRegion = std::unique_ptr<ibv_mr, Unpin>;

} // namespace nfsrdma::rdma::verbs
