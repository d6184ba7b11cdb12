#include "lib/api/registered_memory.hpp"

namespace nfsrdma::api {
namespace {

uintptr_t start_of(io::Bytes memory) {
    return reinterpret_cast<uintptr_t>(memory.data());
}

uintptr_t end_of(io::Bytes memory) {
    return start_of(memory) + memory.size();
}

} // namespace

Result<void*> RegisteredMemory::allocate(size_t size) {
    if (size == 0) return Error(Layer::usage, EINVAL, "the size is 0");
    TRY_ASSIGN(std::shared_ptr<io::Pages> block, io::Pages::allocate(size));
    const io::Slice whole = block->slice();
    blocks_.emplace(whole.data, std::shared_ptr<io::Region>(block, whole.region));
    return whole.data;
}

Result<void> RegisteredMemory::adopt(io::Bytes memory, std::shared_ptr<const io::DmaBuf> dma_buf) {
    if (end_of(memory) <= start_of(memory)) return Error(Layer::usage, EINVAL, "the size is 0, or too large");
    if (const auto [first, last] = overlapping(memory); first != last)
        return Error(Layer::usage, EEXIST, "some of the memory is registered already");
    blocks_.emplace(memory.data(),
                    std::make_shared<io::Region>(memory, io::Provenance{true, std::move(dma_buf)}));
    return {};
}

void RegisteredMemory::borrow(io::Region& region) {
    blocks_.try_emplace(region.bytes().data(), &region, [](io::Region* /*borrowed*/) {});
}

io::Region* RegisteredMemory::find(const void* memory) const {
    const auto found = blocks_.find(memory);
    return found != blocks_.end() ? found->second.get() : nullptr;
}

Result<void> RegisteredMemory::release(const void* memory) {
    const auto found = blocks_.find(memory);
    if (found == blocks_.end()) return {};
    if (found->second.use_count() > 1)
        return Error(Layer::usage, EBUSY, "an operation is still using the memory");
    blocks_.erase(found);
    return {};
}

auto RegisteredMemory::overlapping(io::Bytes memory) const
    -> std::pair<Blocks::const_iterator, Blocks::const_iterator> {
    auto first = blocks_.upper_bound(memory.data());
    auto last = first;
    if (first != blocks_.begin() && end_of(std::prev(first)->second->bytes()) > start_of(memory)) --first;
    while (last != blocks_.end() && start_of(last->second->bytes()) < end_of(memory)) ++last;
    return {first, last};
}

Result<RegisteredMemory::Use> RegisteredMemory::use(const void* memory, size_t size) const {
    const io::Bytes wanted(static_cast<std::byte*>(const_cast<void*>(memory)), size);
    for (auto [block, last] = overlapping(wanted); block != last; ++block) {
        const std::shared_ptr<io::Region>& region = block->second;
        if (start_of(region->bytes()) <= start_of(wanted) && end_of(wanted) <= end_of(region->bytes()))
            return Use{{wanted.data(), size, region.get()}, region};
        if (region->provenance().dma_buf)
            return Error(Layer::usage, EFAULT, "the buffer lies only partly in a dma-buf");
    }
    return Use{{wanted.data(), size, nullptr}, nullptr};
}

} // namespace nfsrdma::api
