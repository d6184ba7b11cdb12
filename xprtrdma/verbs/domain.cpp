#include "xprtrdma/verbs/domain.hpp"

#include <fmt/core.h>
#include <linux/mempolicy.h>
#include <sys/resource.h>

#include <fstream>

#include "lib/base/host.hpp"

namespace nfsrdma::rdma::verbs {
namespace {

Error pinning_error(int code, size_t size) {
    Error error =
        Error::from_errno(fmt::format("cannot register {} KiB with the device", (size + 1023) / 1024), code);
    rlimit limit{};
    if (code != ENOMEM || getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY)
        return error;
    return error.with_remedy(
        fmt::format("RLIMIT_MEMLOCK is {} KiB: raise it with ulimit -l", limit.rlim_cur / 1024));
}

} // namespace

Domain::Domain(Devices& devices)
    : devices_(devices),
      lockable_bytes_(base::lockable_bytes().value_or(SIZE_MAX)),
      event_watch_(devices.environment.loop, io::Callback::to<&Domain::on_asynchronous_event>(this)) {}

Result<std::shared_ptr<Domain>> Domain::on(ibv_device* device, Devices& devices) {
    for (Domain* domain : devices.domains) {
        if (domain->device()->device == device) return domain->shared_from_this();
    }
    std::shared_ptr<Domain> domain(new Domain(devices));
    TRY(domain->open(device));
    devices.domains.push_back(domain.get());
    return domain;
}

Result<void> Domain::open(ibv_device* device) {
    context_->device.reset(ibv_open_device(device));
    if (!context_->device) return Error::from_errno("cannot open the RDMA device");
    TRY(io::make_nonblocking(context_->device->async_fd));
    TRY(event_watch_.start(context_->device->async_fd, EPOLLIN));
    if (const int code = ibv_query_device(context_->device.get(), &attributes_); code != 0)
        return Error::from_errno("ibv_query_device", code);
    context_->pd.reset(ibv_alloc_pd(context_->device.get()));
    if (!context_->pd) return Error::from_errno("ibv_alloc_pd");
    return {};
}

Domain::~Domain() {
    std::erase(devices_.domains, this);
    regions_.clear_and_dispose(std::default_delete<PinnedRegion>());
}

// It is only a preference, so a kernel or a cpuset that refuses it costs nothing but speed.
void Domain::place_near_device(io::Bytes memory) const {
    int node = -1;
    std::ifstream(std::string(device()->device->ibdev_path) + "/device/numa_node") >> node;
    constexpr int bits = std::numeric_limits<unsigned long>::digits;
    if (node < 0 || node >= bits) return;
    const unsigned long nodes = 1UL << node;
    syscall(SYS_mbind, memory.data(), memory.size(), MPOL_PREFERRED, &nodes, bits + 1, 0);
}

bool Domain::has_room_for(size_t charge) const {
    for (const auto& [path, total] : devices_.pinned) charge += total.bytes();
    return charge <= share();
}

// Data is looked at only after its completion, so its writes may reach memory in any order.
ibv_mr* Domain::register_memory(ibv_pd* pd, io::Bytes memory, unsigned access, const io::DmaBuf* dma_buf) {
    const auto address = reinterpret_cast<uintptr_t>(memory.data());
    access |= IBV_ACCESS_RELAXED_ORDERING;
    if (dma_buf == nullptr) return ibv_reg_mr_iova2(pd, memory.data(), memory.size(), address, access);
    return ibv_reg_dmabuf_mr(pd, dma_buf->offset_of(memory.data()), memory.size(), address,
                             dma_buf->descriptor.get(), static_cast<int>(access));
}

Result<MemoryRegion> Domain::attach_dma_buf(const io::Slice& memory, unsigned access,
                                            PinnedTotal& total) const {
    MemoryRegion region(register_memory(pd(), memory.bytes(), access, memory.dma_buf()), Unpin{&total});
    if (region) return region;
    const int code = errno;
    const char* name = ibv_get_device_name(device()->device);
    if (code == EOPNOTSUPP || code == EPROTONOSUPPORT)
        return Error(Layer::transport, EOPNOTSUPP, fmt::format("the driver of {} takes no dma-buf", name));
    return Error::from_errno(fmt::format("{} refuses the dma-buf", name), code);
}

// The kernel is not asked for what it is sure to refuse, since some drivers log each refusal.
Result<MemoryRegion> Domain::pin(io::Bytes memory, unsigned access, PinnedTotal& total) {
    const size_t charge = PinnedTotal::charge_for(memory.data(), memory.size());
    for (;;) {
        int code = ENOMEM;
        if (has_room_for(charge)) {
            MemoryRegion region(register_memory(pd(), memory, access), Unpin{&total, charge});
            code = errno;
            if (region) {
                total.add(charge);
                return region;
            }
        }
        if (code != ENOMEM || !make_room()) return pinning_error(code, memory.size());
    }
}

bool Domain::make_room() {
    return std::ranges::any_of(devices_.domains, &Domain::unpin_idle_region);
}

bool Domain::unpin_idle_region() {
    const auto idle = std::ranges::find(regions_, size_t{0}, &PinnedRegion::windows);
    if (idle == regions_.end()) return false;
    regions_.erase_and_dispose(idle, std::default_delete<PinnedRegion>());
    return true;
}

Result<Domain::PinnedRegion*> Domain::pinned(io::Region& region, PinnedTotal& total) {
    auto* known = static_cast<PinnedRegion*>(region.registration_in(this));
    if (known == nullptr) {
        TRY_ASSIGN(MemoryRegion fresh, pin(region.bytes(), under_window, total));
        known = new PinnedRegion(this, std::move(fresh));
        region.adopt(*known);
    }
    known->io::ListHook<Domain>::unlink();
    regions_.push_back(*known);
    return known;
}

void Domain::on_asynchronous_event() {
    ibv_async_event event{};
    if (ibv_get_async_event(device(), &event) != 0) {
        if (errno != EAGAIN && errno != EINTR) event_watch_.stop();
        return;
    }
    ibv_ack_async_event(&event);
    for (Member& member : members_) member.on_event(event);
}

} // namespace nfsrdma::rdma::verbs
