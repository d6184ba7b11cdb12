// The memory that an application has asked the client for, so that I/O on it needs no copy.
#pragma once

#include <map>

#include "rpc/io/buffer.hpp"

namespace nfsrdma::api {

// Finding a block by address is safe because only this class unmaps one.
class RegisteredMemory {
public:
    // An operation holds one for as long as it uses the slice.
    struct Use {
        io::Slice slice;
        std::shared_ptr<io::Region> block;
    };

    Result<void*> allocate(size_t size);
    // For a worker's table. The region must last until it is released here.
    void borrow(io::Region& region);
    Result<io::Slice> find(const void* memory) const;
    Result<void> release(void* memory);
    // The slice has a region only if it lies wholly in one block.
    Use use(const void* memory, size_t size) const;

private:
    std::map<const void*, std::shared_ptr<io::Region>> blocks_;
};

} // namespace nfsrdma::api
