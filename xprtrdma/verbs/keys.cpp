#include "xprtrdma/verbs/keys.hpp"

namespace nfsrdma::rdma::verbs {
namespace {

unsigned remote_right(Access access) {
    return access == Access::remote_read ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
}

unsigned rights_without_window(Access access) {
    return remote_right(access) | (access == Access::remote_write ? IBV_ACCESS_LOCAL_WRITE : 0);
}

Segment segment_of(uint32_t handle, io::Bytes memory) {
    return {.handle = handle,
            .length = static_cast<uint32_t>(memory.size()),
            .offset = reinterpret_cast<uintptr_t>(memory.data())};
}

} // namespace

// Some devices advertise windows that their user library cannot allocate.
Keys::Keys(io::Loop& loop, Domain& domain, PinnedTotal& pinned, bool try_windows)
    : domain_(domain),
      pinned_(pinned),
      are_windows_(try_windows && Window(ibv_alloc_mw(domain.pd(), IBV_MW_TYPE_2))),
      registrar_(loop, domain.pd()) {}

Keys::~Keys() {
    registrar_.stop();
    while (poll()) {
    }
}

// The window goes before what it covers, which the device's other connections may go on using.
Keys::DeviceKey::~DeviceKey() {
    window.reset();
    if (shared != nullptr) --shared->windows;
}

// With no remote right, so that no key to all of it ever exists.
Result<void> Keys::try_dma_buf(const io::Slice& memory) {
    TRY(domain_.attach_dma_buf(memory, IBV_ACCESS_LOCAL_WRITE, pinned_));
    return {};
}

Result<Key*> Keys::create() {
    Window window;
    if (are_windows_) {
        window.reset(ibv_alloc_mw(domain_.pd(), IBV_MW_TYPE_2));
        if (!window) return Error::from_errno("cannot allocate a memory window");
    }
    keys_.emplace_back().window = std::move(window);
    return &keys_.back();
}

Result<void> Keys::map(Key& key, const io::Slice& memory, Access access) {
    auto& device_key = static_cast<DeviceKey&>(key);
    if (memory.dma_buf() != nullptr) {
        TRY_ASSIGN(device_key.own, domain_.attach_dma_buf(memory, rights_without_window(access), pinned_));
    } else if (!are_windows_) {
        TRY_ASSIGN(device_key.own, domain_.pin(memory.bytes(), rights_without_window(access), pinned_));
    } else if (memory.region == nullptr || memory.region->bytes().size() > domain_.share() / 2) {
        TRY_ASSIGN(device_key.own, domain_.pin(memory.bytes(), Domain::under_window, pinned_));
    } else {
        TRY_ASSIGN(device_key.shared, domain_.pinned(*memory.region, pinned_));
        ++device_key.shared->windows;
    }
    key.segment = segment_of(are_windows_ ? ibv_inc_rkey(device_key.window->rkey) : device_key.own->rkey,
                             memory.bytes());
    return {};
}

Result<void> Keys::unmap(Key& key) {
    auto& device_key = static_cast<DeviceKey&>(key);
    if (device_key.shared != nullptr) --std::exchange(device_key.shared, nullptr)->windows;
    if (!device_key.own) return {};
    if (const int code = device_key.own.get_deleter()(device_key.own.get()); code != 0)
        return Error::from_errno("ibv_dereg_mr", code);
    std::ignore = device_key.own.release();
    return {};
}

// Memory is charged for as long as the registrar may hold it.
void Keys::start_map(Key& key, const io::Slice& memory, Access access) {
    const size_t charge = memory.dma_buf() != nullptr ? 0 : PinnedTotal::charge_for(memory.data, memory.size);
    const bool has_room = domain_.has_room_for(charge);
    pinned_.add(charge);
    const Registrar::Job job{.key = &key,
                             .memory = memory.bytes(),
                             .dma_buf = memory.dma_buf(),
                             .charge = charge,
                             .access = rights_without_window(access)};
    has_room ? registrar_.submit(job) : registrar_.hand_back(job);
}

void Keys::start_unmap(Key& key) {
    MemoryRegion& own = static_cast<DeviceKey&>(key).own;
    registrar_.submit({.key = &key,
                       .charge = own.get_deleter().charge,
                       .is_deregistration = true,
                       .region = own.release()});
}

std::optional<KeyOutcome> Keys::poll() {
    const std::optional<Registrar::Job> job = registrar_.take_finished();
    if (!job) return std::nullopt;
    if (job->region == nullptr) {
        pinned_.subtract(job->charge);
    } else {
        static_cast<DeviceKey*>(job->key)->own = MemoryRegion(job->region, Unpin{&pinned_, job->charge});
        if (!job->is_deregistration) job->key->segment = segment_of(job->region->rkey, job->memory);
    }
    return KeyOutcome{job->key, (job->region == nullptr) == job->is_deregistration};
}

void Keys::describe_bind(Key& key, ibv_send_wr& request) {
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
void Keys::note_bind_posted(Key& key) {
    static_cast<DeviceKey&>(key).window->rkey = key.segment.handle;
}

} // namespace nfsrdma::rdma::verbs
