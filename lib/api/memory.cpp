// The C API's registered memory, of which each thread keeps a table.
#include "lib/api/handles.hpp"

using namespace nfsrdma;
using namespace nfsrdma::api;

namespace {

enum class Owner : uint8_t { library, application };

Result<void> lend_to_workers(nfsrdma_client& client, const void* memory) {
    for (const auto& worker : client.workers) {
        io::Slice lent;
        TRY(client.shared_loop->run([&]() -> Result<void> {
            io::Region* block = client.home().memory.find(memory);
            if (block == nullptr)
                return Error(Layer::usage, EINVAL, "another thread has released the memory");
            lent = worker->lend(block->slice());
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
Result<void> release_everywhere(nfsrdma_client& client, const void* memory) {
    for (auto thread = client.threads.rbegin(); thread != client.threads.rend(); ++thread)
        TRY(thread->shared_loop.run([&] { return thread->memory.release(memory); }));
    return {};
}

// For a block that home has just got.
Result<void> share(nfsrdma_client& client, const void* memory) {
    Result<void> lent = lend_to_workers(client, memory);
    if (!lent) (void)release_everywhere(client, memory);
    return lent;
}

Result<void> adopt(nfsrdma_client& client, io::Bytes memory,
                   const std::shared_ptr<const io::DmaBuf>& dma_buf) {
    TRY(client.shared_loop->run([&] { return client.home().memory.adopt(memory, dma_buf); }));
    return share(client, memory.data());
}

Result<void> release(nfsrdma_client& client, const void* memory, Owner owner) {
    TRY(client.shared_loop->run([&]() -> Result<void> {
        const io::Region* block = client.home().memory.find(memory);
        if (block != nullptr && block->provenance().is_applications == (owner == Owner::application))
            return {};
        return Error(Layer::usage, EINVAL,
                     owner == Owner::library ? "the memory did not come from nfsrdma_alloc() on this client"
                                             : "no registration with this client begins at that address");
    }));
    Result<void> released = release_everywhere(client, memory);
    if (!released && released.error().code() == EBUSY) TRY(lend_to_workers(client, memory));
    return released;
}

Result<std::shared_ptr<const io::DmaBuf>> hold_dma_buf(io::Bytes memory, int fd, uint64_t offset) {
    if (memory.empty()) return Error(Layer::usage, EINVAL, "the size is 0");
    if ((reinterpret_cast<uintptr_t>(memory.data()) - offset) % static_cast<size_t>(getpagesize()) != 0)
        return Error(Layer::usage, EINVAL, "the address and the offset must lie equally far into a page");
    TRY_ASSIGN(io::Descriptor own,
               io::Descriptor::adopt(fcntl(fd, F_DUPFD_CLOEXEC, 0), "cannot hold the dma-buf"));
    return std::make_shared<const io::DmaBuf>(io::DmaBuf{std::move(own), offset, memory.data()});
}

} // namespace

int nfsrdma_alloc(nfsrdma_client* client, size_t size, void** memory) {
    return with_client(client, {memory}, [&]() -> Result<void> {
        TRY(client->shared_loop->run([&]() -> Result<void> {
            TRY_ASSIGN(*memory, client->home().memory.allocate(size));
            return {};
        }));
        return share(*client, *memory);
    });
}

int nfsrdma_free(nfsrdma_client* client, void* memory) {
    return with_client(client, {memory}, [&] { return release(*client, memory, Owner::library); });
}

int nfsrdma_register(nfsrdma_client* client, void* memory, size_t size) {
    return with_client(client, {memory},
                       [&] { return adopt(*client, {static_cast<std::byte*>(memory), size}, nullptr); });
}

int nfsrdma_register_dmabuf(nfsrdma_client* client, void* address, size_t size, int fd, uint64_t offset) {
    return with_client(client, {address}, [&]() -> Result<void> {
        const io::Bytes memory(static_cast<std::byte*>(address), size);
        TRY_ASSIGN(const auto dma_buf, hold_dma_buf(memory, fd, offset));
        io::Region trial(memory, {true, dma_buf});
        TRY(client->shared_loop->run(
            [&] { return client->mount ? client->mount->try_dma_buf(trial.slice()) : not_mounted(); }));
        return adopt(*client, memory, dma_buf);
    });
}

int nfsrdma_unregister(nfsrdma_client* client, void* memory) {
    return with_client(client, {memory}, [&] { return release(*client, memory, Owner::application); });
}
