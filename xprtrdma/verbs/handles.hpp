// Owning pointers to rdma-core's objects.
#pragma once

#include <infiniband/verbs.h>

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
struct Unpin {
    // Gives 0 or an errno.
    int operator()(ibv_mr* region) const {
        const size_t length = region->length;
        const int code = ibv_dereg_mr(region);
        if (code == 0) pinned_bytes->subtract(length);
        return code;
    }
    trace::Counter* pinned_bytes = nullptr;
};
using MemoryRegion = std::unique_ptr<ibv_mr, Unpin>;

} // namespace nfsrdma::rdma::verbs
