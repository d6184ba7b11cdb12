#include "rpc/auth/ticket.hpp"

#include <sys/mman.h>

namespace nfsrdma::gss {

Result<Secret> Secret::allocate(size_t size) {
    void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) return Error(Layer::system, ENOMEM);
    madvise(memory, size, MADV_DONTDUMP);
    return Secret(static_cast<std::byte*>(memory), size);
}

void Secret::Unmap::operator()(std::byte* memory) const {
    munmap(memory, size);
}

std::chrono::seconds Ticket::time_left() const {
    return std::chrono::seconds(ends - time(nullptr));
}

} // namespace nfsrdma::gss
