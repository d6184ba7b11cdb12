// One connection's keys: their pool, and the events of their lives.
#pragma once

#include "trace/tracer.hpp"
#include "xprtrdma/provider.hpp"

namespace nfsrdma::rdma {

using KeyList = io::List<Key>;

class KeyPool {
public:
    KeyPool(Provider& provider, trace::Tracer& tracer, trace::PathCounters& counters, size_t limit)
        : provider_(provider), tracer_(tracer), counters_(counters), limit_(limit) {}

    // Grows the pool if it must and can. False means: wait until keys come back.
    Result<bool> ensure(size_t count, const trace::Origin& origin);
    // Gives each piece of `memory` a key, appended to `keys`. After a failure the caller unmaps them.
    Result<void> map(const io::Payload& memory, Access access, KeyList& keys, const trace::Origin& origin);
    // After a failure a key may still be valid, and only closing the connection fences it.
    Result<void> unmap(KeyList& keys, const trace::Origin& origin);

    // For a provider that registers aside. Gives how many outcomes to wait for. Then the keys are either
    // announced, which makes them as if from map(), or discarded.
    size_t start_map(const io::Payload& memory, Access access, KeyList& keys, uint32_t request);
    void announce(const Key& key, const trace::Origin& origin);
    Result<void> discard(KeyList& keys);

    template <trace::Event event>
    void emit(const Key& key, const trace::Origin& origin) {
        tracer_.emit<event>(origin, key.id, key.segment.length, key.segment.offset, key.segment.handle,
                            key.access);
    }

    size_t free_count() const { return free_count_; }

private:
    Key& take(Access access, KeyList& keys);
    void give_back(KeyList& keys);

    Provider& provider_;
    trace::Tracer& tracer_;
    trace::PathCounters& counters_;
    size_t limit_;
    size_t total_ = 0;
    size_t free_count_ = 0;
    // First in, first out: only eight bits of a window's handle change, so reuse should be slow.
    KeyList free_;
};

} // namespace nfsrdma::rdma
