// One thread's context and protection domain on a device. Its connections share them, and so pin memory once.
//
// librdmacm's context will not do: it is the whole process's, and the kernel refuses a forked child its use.
#pragma once

#include "xprtrdma/provider.hpp"
#include "xprtrdma/verbs/devices.hpp"

namespace nfsrdma::rdma::verbs {

class Domain : public std::enable_shared_from_this<Domain>, io::NonMovable {
public:
    // Any thread may be the last to let go of it.
    struct Context {
        Handle<ibv_context, ibv_close_device> device;
        Handle<ibv_pd, ibv_dealloc_pd> pd;
    };

    class Member : public io::ListHook<Domain> {
    public:
        // It may concern another member's queues.
        virtual void on_event(const ibv_async_event& event) = 0;

    protected:
        ~Member() = default;
    };

    // Pinned with no remote rights, for windows to be bound over.
    struct PinnedRegion : io::Registration, io::ListHook<Domain> {
        PinnedRegion(const Domain* domain, MemoryRegion pinned)
            : Registration(domain), region(std::move(pinned)) {}
        MemoryRegion region;
        size_t windows = 0;
    };

    static constexpr unsigned under_window = IBV_ACCESS_MW_BIND | IBV_ACCESS_LOCAL_WRITE;

    static Result<std::shared_ptr<Domain>> on(ibv_device* device, Devices& devices);
    ~Domain();

    void join(Member& member) { members_.push_back(member); }
    const std::shared_ptr<Context>& context() const { return context_; }
    ibv_context* device() const { return context_->device.get(); }
    ibv_pd* pd() const { return context_->pd.get(); }
    const ibv_device_attr& attributes() const { return attributes_; }
    // For memory that has not been touched yet.
    void place_near_device(io::Bytes memory) const;

    size_t lockable_bytes() const { return lockable_bytes_; }
    size_t share() const { return lockable_bytes_ / devices_.threads; }
    bool has_room_for(size_t charge) const;
    // False if none of this thread's domains has anything idle to unpin.
    bool make_room();

    // For any thread. Null, with errno, on failure.
    static ibv_mr* register_memory(ibv_pd* pd, io::Bytes memory, unsigned access,
                                   const io::DmaBuf* dma_buf = nullptr);
    Result<MemoryRegion> pin(io::Bytes memory, unsigned access, PinnedTotal& total);
    // It is not this host's memory, and counts against no limit.
    Result<MemoryRegion> attach_dma_buf(const io::Slice& memory, unsigned access, PinnedTotal& total) const;
    Result<PinnedRegion*> pinned(io::Region& region, PinnedTotal& total);

private:
    explicit Domain(Devices& devices);
    Result<void> open(ibv_device* device);
    bool unpin_idle_region();
    void on_asynchronous_event();

    Devices& devices_;
    size_t lockable_bytes_;
    std::shared_ptr<Context> context_ = std::make_shared<Context>();
    ibv_device_attr attributes_{};
    io::Watch event_watch_;
    io::List<Member, Domain> members_;
    io::List<PinnedRegion, Domain> regions_; // least recently used first
};

} // namespace nfsrdma::rdma::verbs
