// The C API's registered memory, of which home and each lane keep a table.
#include "lib/api/handles.hpp"

using namespace nfsrdma;
using namespace nfsrdma::api;

namespace {

Result<void> tell_lanes_of(nfsrdma_client& client, void* memory) {
    std::vector<io::Slice> lent;
    TRY(client.engine->run([&]() -> Result<void> {
        TRY_ASSIGN(const io::Slice block, client.memory.find(memory));
        for (const auto& lane : client.lanes) lent.push_back(lane->lend(block));
        return {};
    }));
    return on_each_lane(client, [&](size_t lane, LaneReads& reads) {
        reads.memory.borrow(*lent[lane].region);
        return Result<void>();
    });
}

// Home goes last, since its end unmaps the memory.
Result<void> release_everywhere(nfsrdma_client& client, void* memory) {
    TRY(on_each_lane(client, [&](size_t /*lane*/, LaneReads& reads) {
        return reads.memory.find(memory) ? reads.memory.release(memory) : Result<void>();
    }));
    return client.engine->run([&] { return client.memory.release(memory); });
}

} // namespace

int nfsrdma_alloc(nfsrdma_client* client, size_t size, void** memory) {
    return guard({memory}, [&]() -> Result<void> {
        TRY(check_usable(client));
        TRY(client->engine->run([&]() -> Result<void> {
            TRY_ASSIGN(*memory, client->memory.allocate(size));
            return {};
        }));
        if (client->lanes.empty()) return {};
        Result<void> told = tell_lanes_of(*client, *memory);
        if (!told) (void)release_everywhere(*client, *memory);
        return told;
    });
}

int nfsrdma_free(nfsrdma_client* client, void* memory) {
    return guard({memory}, [&]() -> Result<void> {
        TRY(check_usable(client));
        Result<void> released = release_everywhere(*client, memory);
        if (!released && released.error().code() == EBUSY) TRY(tell_lanes_of(*client, memory));
        return released;
    });
}
