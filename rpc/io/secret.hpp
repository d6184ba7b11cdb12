// Memory for keys, which neither a core file nor a forked child gets.
#pragma once

#include <sys/mman.h>

#include "rpc/io/memory.hpp"

namespace nfsrdma::io {

class Secret {
public:
    static Result<Secret> allocate(size_t size) {
        void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (memory == MAP_FAILED) return Error(Layer::system, ENOMEM);
        madvise(memory, size, MADV_DONTDUMP);
        madvise(memory, size, MADV_WIPEONFORK);
        return Secret(static_cast<std::byte*>(memory), size);
    }

    Bytes bytes() const { return {memory_.get(), memory_.get_deleter().size}; }

private:
    struct Unmap {
        size_t size;
        void operator()(std::byte* memory) const { munmap(memory, size); }
    };
    Secret(std::byte* memory, size_t size) : memory_(memory, Unmap{size}) {}

    std::unique_ptr<std::byte, Unmap> memory_;
};

} // namespace nfsrdma::io
