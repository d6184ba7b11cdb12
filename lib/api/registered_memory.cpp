#include "lib/api/registered_memory.hpp"

namespace nfsrdma::api {

Result<void*> RegisteredMemory::allocate(size_t size) {
    if (size == 0) return Error(Layer::usage, EINVAL, "the size is 0");
    TRY_ASSIGN(std::shared_ptr<io::Pages> block, io::Pages::allocate(size));
    const io::Slice whole = block->slice();
    blocks_.emplace(whole.data, std::shared_ptr<io::Region>(block, whole.region));
    return whole.data;
}

void RegisteredMemory::borrow(io::Region& region) {
    blocks_.try_emplace(region.bytes().data(), &region, [](io::Region* /*borrowed*/) {});
}

Result<io::Slice> RegisteredMemory::find(const void* memory) const {
    const auto found = blocks_.find(memory);
    if (found == blocks_.end())
        return Error(Layer::usage, EINVAL, "the memory did not come from nfsrdma_alloc() on this client");
    return found->second->slice();
}

Result<void> RegisteredMemory::release(void* memory) {
    TRY(find(memory));
    if (blocks_.at(memory).use_count() > 1)
        return Error(Layer::usage, EBUSY, "an operation is still using the memory");
    blocks_.erase(memory);
    return {};
}

RegisteredMemory::Use RegisteredMemory::use(const void* memory, size_t size) const {
    Use use{{static_cast<std::byte*>(const_cast<void*>(memory)), size, nullptr}, nullptr};
    const auto after = blocks_.upper_bound(memory);
    if (after == blocks_.begin()) return use;
    const io::Slice block = std::prev(after)->second->slice();
    const size_t offset = reinterpret_cast<uintptr_t>(memory) - reinterpret_cast<uintptr_t>(block.data);
    if (offset <= block.size && size <= block.size - offset)
        use = {block.sub(offset, size), std::prev(after)->second};
    return use;
}

} // namespace nfsrdma::api
