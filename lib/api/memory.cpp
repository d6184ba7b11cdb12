// The C API's registered memory, of which each thread keeps a table.
#include "lib/api/handles.hpp"

using namespace nfsrdma;
using namespace nfsrdma::api;

namespace {

Result<void> lend_to_workers(nfsrdma_client& client, void* memory) {
    for (const auto& worker : client.workers) {
        io::Slice lent;
        TRY(client.shared_loop->run([&]() -> Result<void> {
            TRY_ASSIGN(const io::Slice block, client.home().memory.find(memory));
            lent = worker->lend(block);
            return {};
        }));
        TRY(worker->shared_loop().run([&] {
            client.threads[worker->number()].memory.borrow(*lent.region);
            return Result<void>();
        }));
    }
    return {};
}

// Home goes last, since its end unmaps the memory.
Result<void> release_everywhere(nfsrdma_client& client, void* memory) {
    for (auto thread = client.threads.rbegin(); thread != client.threads.rend(); ++thread) {
        TRY(thread->shared_loop.run([&] {
            const bool was_never_lent = &*thread != &client.home() && !thread->memory.find(memory);
            return was_never_lent ? Result<void>() : thread->memory.release(memory);
        }));
    }
    return {};
}

} // namespace

int nfsrdma_alloc(nfsrdma_client* client, size_t size, void** memory) {
    return with_client(client, {memory}, [&]() -> Result<void> {
        TRY(client->shared_loop->run([&]() -> Result<void> {
            TRY_ASSIGN(*memory, client->home().memory.allocate(size));
            return {};
        }));
        Result<void> lent = lend_to_workers(*client, *memory);
        if (!lent) (void)release_everywhere(*client, *memory);
        return lent;
    });
}

int nfsrdma_free(nfsrdma_client* client, void* memory) {
    return with_client(client, {memory}, [&]() -> Result<void> {
        Result<void> released = release_everywhere(*client, memory);
        if (!released && released.error().code() == EBUSY) TRY(lend_to_workers(*client, memory));
        return released;
    });
}
