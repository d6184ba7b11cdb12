// The memory that an application has asked the client for or has lent it, so that I/O on it needs no copy.
#pragma once

#include <map>

#include "rpc/io/buffer.hpp"

namespace nfsrdma::api {

// Finding a block by address is safe because it stays mapped until it is released here.
class RegisteredMemory {
public:
    // An operation holds one for as long as it uses the slice.
    struct Use {
        io::Slice slice;
        std::shared_ptr<io::Region> block;
    };

    Result<void*> allocate(size_t size);
    Result<void> adopt(io::Bytes memory, std::shared_ptr<const io::DmaBuf> dma_buf);
    // For a worker's table. The region must last until it is released here.
    void borrow(io::Region& region);
    // Null unless a block begins there.
    io::Region* find(const void* memory) const;
    Result<void> release(const void* memory);
    // The slice has a region only if it lies wholly in one block. It may not lie partly in a device's.
    Result<Use> use(const void* memory, size_t size) const;

private:
    using Blocks = std::map<const void*, std::shared_ptr<io::Region>>;
    std::pair<Blocks::const_iterator, Blocks::const_iterator> overlapping(io::Bytes memory) const;

    Blocks blocks_;
};

} // namespace nfsrdma::api
