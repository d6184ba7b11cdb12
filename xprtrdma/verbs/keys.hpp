// One connection's keys.
//
// libibverbs has no fast-register request. The nearest thing is a type 2 window, bound for one call
// over pinned memory that has no remote rights of its own. A device without windows registers the
// memory itself for each call.
#pragma once

#include <list>

#include "xprtrdma/verbs/domain.hpp"
#include "xprtrdma/verbs/registrar.hpp"

namespace nfsrdma::rdma::verbs {

// It must end before its queue pair, which cannot be destroyed while a window is bound through it.
class Keys : io::NonMovable {
public:
    Keys(io::Loop& loop, Domain& domain, PinnedTotal& pinned, bool try_windows);
    ~Keys();

    bool are_windows() const { return are_windows_; }

    // As Provider's.
    Result<void> try_dma_buf(const io::Slice& memory);
    Result<Key*> create();
    Result<void> map(Key& key, const io::Slice& memory, Access access);
    static Result<void> unmap(Key& key);
    void start_map(Key& key, const io::Slice& memory, Access access);
    void stop_map(const Key& key) { registrar_.withdraw(key); }
    void start_unmap(Key& key);
    std::optional<KeyOutcome> poll();

    static void describe_bind(Key& key, ibv_send_wr& request);
    static void note_bind_posted(Key& key);

private:
    struct DeviceKey : Key {
        ~DeviceKey();

        Domain::PinnedRegion* shared = nullptr;
        MemoryRegion own; // for this call only
        Window window;
    };

    Domain& domain_;
    PinnedTotal& pinned_;
    bool are_windows_;
    std::list<DeviceKey> keys_;
    Registrar registrar_;
};

} // namespace nfsrdma::rdma::verbs
