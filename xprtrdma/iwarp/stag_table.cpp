#include "xprtrdma/iwarp/stag_table.hpp"

#include "xprtrdma/iwarp/frame.hpp"

namespace nfsrdma::rdma::iwarp {

void StagTable::map(Key& key, io::Bytes memory) {
    auto& soft = static_cast<SoftKey&>(key);
    soft.memory = memory;
    // Servers take a handle of 0 to mean none.
    do {
        key.segment = {.handle = random_.next(), .length = static_cast<uint32_t>(memory.size()), .offset = 0};
    } while (key.segment.handle == 0 || !mapped_.insert(soft).second);
}

void StagTable::unmap(Key& key) {
    auto& soft = static_cast<SoftKey&>(key);
    assert(!soft.valid);
    soft.set_base_hook::unlink();
}

SoftKey* StagTable::find(uint32_t stag) {
    const auto found = mapped_.find(stag);
    return found != mapped_.end() && found->valid ? &*found : nullptr;
}

Result<StagTable::Target> StagTable::resolve(uint32_t stag, uint64_t offset, size_t length, Access access) {
    const bool reading = access == Access::remote_read;
    SoftKey* key = find(stag);
    if (key == nullptr)
        return fault(reading ? Fault::read_invalid_stag : Fault::write_invalid_stag,
                     "it used a key that is not valid");
    if (key->access != access) {
        return fault(reading ? Fault::access_rights : Fault::write_invalid_stag,
                     reading ? "it read through a write-only key" : "it wrote through a read-only key");
    }
    if (offset > key->memory.size() || length > key->memory.size() - offset) {
        return fault(reading ? Fault::read_out_of_bounds : Fault::write_out_of_bounds,
                     "it went beyond a key's bounds");
    }
    return Target{key, key->memory.subspan(offset, length)};
}

} // namespace nfsrdma::rdma::iwarp
