#include "xprtrdma/key_pool.hpp"

namespace nfsrdma::rdma {
namespace {

using trace::Event;

constexpr size_t growth_step = 16;

} // namespace

Result<bool> KeyPool::ensure(size_t count, const trace::Origin& origin) {
    if (free_count_ >= count) return true;
    const size_t before = total_;
    const size_t target = std::min(limit_, total_ + std::max(growth_step, count - free_count_));
    Result<Key*> key = nullptr;
    while (total_ < target && (key = provider_.create_key())) {
        (*key)->id = static_cast<uint32_t>(++total_);
        free_.push_back(**key);
        ++free_count_;
    }
    counters_.keys_pooled.set(total_);
    if (total_ > before) tracer_.emit<Event::xprtrdma_createmrs>(origin, total_ - before, total_);
    if (!key) {
        tracer_.emit<Event::xprtrdma_frwr_alloc>(origin, total_ + 1, key.error().code());
        if (total_ < count) return key.error();
    }
    return free_count_ >= count;
}

Result<void> KeyPool::map(const io::Payload& memory, Access access, KeyList& keys,
                          const trace::Origin& origin) {
    Result<void> outcome;
    size_t mapped = 0;
    memory.for_each([&](const io::Slice& slice) {
        if (outcome) outcome = provider_.map(free_.front(), slice, access);
        if (!outcome) return;
        announce(take(access, keys), origin);
        mapped += slice.size;
    });
    if (!outcome)
        tracer_.emit<Event::xprtrdma_frwr_maperr>(origin, mapped, memory.size(), outcome.error().code());
    return outcome;
}

Result<void> KeyPool::unmap(KeyList& keys, const trace::Origin& origin) {
    while (!keys.empty()) {
        Key& key = keys.front();
        if (auto released = provider_.unmap(key); !released) {
            tracer_.emit<Event::xprtrdma_frwr_dereg>(origin, key.id, released.error().code());
            return released;
        }
        emit<Event::xprtrdma_mr_unmap>(key, origin);
        give_back(keys);
    }
    return {};
}

size_t KeyPool::start_map(const io::Payload& memory, Access access, KeyList& keys, uint32_t request) {
    size_t started = 0;
    memory.for_each([&](const io::Slice& slice) {
        Key& key = take(access, keys);
        key.request = request;
        provider_.start_map(key, slice, access);
        ++started;
    });
    return started;
}

void KeyPool::announce(const Key& key, const trace::Origin& origin) {
    counters_.keys_mapped.add();
    emit<Event::xprtrdma_mr_map>(key, origin);
}

Result<void> KeyPool::discard(KeyList& keys) {
    for (; !keys.empty(); give_back(keys)) TRY(provider_.unmap(keys.front()));
    return {};
}

Key& KeyPool::take(Access access, KeyList& keys) {
    Key& key = io::take_front(free_);
    key.access = access;
    keys.push_back(key);
    counters_.keys_in_use.set(total_ - --free_count_);
    return key;
}

void KeyPool::give_back(KeyList& keys) {
    free_.push_back(io::take_front(keys));
    counters_.keys_in_use.set(total_ - ++free_count_);
}

} // namespace nfsrdma::rdma
