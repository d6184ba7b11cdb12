// One connection's protection domain, and the keys that expose memory in it.
//
// libibverbs has no fast-register request. The nearest thing is a type 2 window, bound for one call
// over pinned memory that has no remote rights of its own. A device without windows registers the
// memory itself for each call.
#pragma once

#include <list>

#include "xprtrdma/provider.hpp"
#include "xprtrdma/verbs/devices.hpp"
#include "xprtrdma/verbs/handles.hpp"

namespace nfsrdma::rdma::verbs {

class Domain : io::NonMovable {
public:
    static Result<std::unique_ptr<Domain>> create(Devices& devices, uint16_t path, ibv_context* device,
                                                  bool try_windows);
    ~Domain();

    ibv_pd* pd() const { return pd_.get(); }
    Handle<ibv_pd, ibv_dealloc_pd> take_pd() { return std::move(pd_); }
    bool has_windows() const { return has_windows_; }
    size_t lockable_bytes() const { return lockable_bytes_; }
    size_t share() const { return lockable_bytes_ / devices_.threads; }
    // For memory that the device has pinned by itself, for as long as the domain lasts.
    void charge(size_t bytes) { pinned_.add(bytes); }
    // False if none of this thread's domains has anything idle to unpin.
    bool make_room();

    Result<MemoryRegion> pin(io::Bytes memory, unsigned access);

    Result<Key*> create_key();
    Result<void> map(Key& key, const io::Slice& memory, Access access);
    static Result<void> unmap(Key& key);
    static void describe_bind(Key& key, ibv_send_wr& request);
    static void note_bind_posted(Key& key);
    // A queue pair cannot be destroyed while a window is bound through it.
    void destroy_keys() { keys_.clear(); }

private:
    struct PinnedRegion : io::Registration, io::ListHook<Domain> {
        PinnedRegion(const Domain* domain, MemoryRegion pinned)
            : Registration(domain), region(std::move(pinned)) {}
        MemoryRegion region;
        size_t windows = 0;
    };

    struct DeviceKey : Key {
        PinnedRegion* shared = nullptr;
        MemoryRegion own; // for this call only
        Window window;    // last, so that it is destroyed before what it covers
    };

    Domain(Devices& devices, uint16_t path);
    Result<PinnedRegion*> pinned(io::Region& region);
    bool unpin_idle_region();

    bool has_room_for(size_t charge) const;

    Devices& devices_;
    PinnedTotal pinned_;
    size_t lockable_bytes_;
    Handle<ibv_pd, ibv_dealloc_pd> pd_;
    bool has_windows_ = false;
    io::List<PinnedRegion, Domain> regions_; // least recently used first
    std::list<DeviceKey> keys_;
};

} // namespace nfsrdma::rdma::verbs
