#include "xprtrdma/verbs/domain.hpp"

#include <fmt/core.h>
#include <sys/resource.h>

#include "lib/base/host.hpp"

namespace nfsrdma::rdma::verbs {
namespace {

constexpr unsigned under_window = IBV_ACCESS_MW_BIND | IBV_ACCESS_LOCAL_WRITE;

unsigned remote_right(Access access) {
    return access == Access::remote_read ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
}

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

Domain::Domain(Devices& devices, uint16_t path)
    : devices_(devices),
      pinned_(devices.environment.tracer.counters().paths.at(path).pinned_bytes),
      lockable_bytes_(base::lockable_bytes().value_or(SIZE_MAX)) {
    devices.domains.push_back(this);
}

Result<std::unique_ptr<Domain>> Domain::create(Devices& devices, uint16_t path, ibv_context* device,
                                               bool try_windows) {
    std::unique_ptr<Domain> domain(new Domain(devices, path));
    domain->pd_.reset(ibv_alloc_pd(device));
    if (!domain->pd_) return Error::from_errno("ibv_alloc_pd");
    // Some devices advertise windows that their user library cannot allocate.
    domain->has_windows_ = try_windows;
    domain->has_windows_ = try_windows && domain->create_key();
    domain->destroy_keys();
    return domain;
}

Domain::~Domain() {
    std::erase(devices_.domains, this);
    destroy_keys();
    regions_.clear_and_dispose(std::default_delete<PinnedRegion>());
    pinned_.subtract(pinned_.bytes());
}

bool Domain::has_room_for(size_t charge) const {
    for (const Domain* domain : devices_.domains) charge += domain->pinned_.bytes();
    return charge <= share();
}

// The kernel is not asked for what it is sure to refuse, since some drivers log each refusal.
Result<MemoryRegion> Domain::pin(io::Bytes memory, unsigned access) {
    const size_t charge = PinnedTotal::charge_for(memory.data(), memory.size());
    for (;;) {
        int code = ENOMEM;
        if (has_room_for(charge)) {
            MemoryRegion region(ibv_reg_mr_iova2(pd(), memory.data(), memory.size(),
                                                 reinterpret_cast<uintptr_t>(memory.data()), access),
                                Unpin{&pinned_});
            code = errno;
            if (region) {
                pinned_.add(charge);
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

Result<Domain::PinnedRegion*> Domain::pinned(io::Region& region) {
    auto* known = static_cast<PinnedRegion*>(region.registration_in(this));
    if (known == nullptr) {
        TRY_ASSIGN(MemoryRegion fresh, pin(region.bytes(), under_window));
        known = new PinnedRegion(this, std::move(fresh));
        region.adopt(*known);
    }
    known->io::ListHook<Domain>::unlink();
    regions_.push_back(*known);
    return known;
}

Result<Key*> Domain::create_key() {
    Window window;
    if (has_windows_) {
        window.reset(ibv_alloc_mw(pd(), IBV_MW_TYPE_2));
        if (!window) return Error::from_errno("cannot allocate a memory window");
    }
    keys_.emplace_back().window = std::move(window);
    return &keys_.back();
}

Result<void> Domain::map(Key& key, const io::Slice& memory, Access access) {
    auto& device_key = static_cast<DeviceKey&>(key);
    if (!has_windows_) {
        const unsigned local = access == Access::remote_write ? IBV_ACCESS_LOCAL_WRITE : 0;
        TRY_ASSIGN(device_key.own, pin(memory.bytes(), remote_right(access) | local));
    } else if (memory.region == nullptr || memory.region->bytes().size() > share() / 2) {
        TRY_ASSIGN(device_key.own, pin(memory.bytes(), under_window));
    } else {
        TRY_ASSIGN(device_key.shared, pinned(*memory.region));
        ++device_key.shared->windows;
    }
    key.segment = {.handle = has_windows_ ? ibv_inc_rkey(device_key.window->rkey) : device_key.own->rkey,
                   .length = static_cast<uint32_t>(memory.size),
                   .offset = reinterpret_cast<uintptr_t>(memory.data)};
    return {};
}

Result<void> Domain::unmap(Key& key) {
    auto& device_key = static_cast<DeviceKey&>(key);
    if (device_key.shared != nullptr) --std::exchange(device_key.shared, nullptr)->windows;
    if (!device_key.own) return {};
    if (const int code = device_key.own.get_deleter()(device_key.own.get()); code != 0)
        return Error::from_errno("ibv_dereg_mr", code);
    std::ignore = device_key.own.release();
    return {};
}

void Domain::describe_bind(Key& key, ibv_send_wr& request) {
    auto& device_key = static_cast<DeviceKey&>(key);
    request.opcode = IBV_WR_BIND_MW;
    request.bind_mw.mw = device_key.window.get();
    request.bind_mw.rkey = key.segment.handle;
    request.bind_mw.bind_info = {
        .mr = (device_key.shared != nullptr ? device_key.shared->region : device_key.own).get(),
        .addr = key.segment.offset,
        .length = key.segment.length,
        .mw_access_flags = remote_right(key.access)};
}

// rxe names a window by this field when it binds it, yet never updates it.
void Domain::note_bind_posted(Key& key) {
    static_cast<DeviceKey&>(key).window->rkey = key.segment.handle;
}

} // namespace nfsrdma::rdma::verbs
