// Shares among a mount's threads the copying of large payloads to and from the kernel.
#pragma once

#include "lib/client/lane.hpp"

namespace nfsrdma::fuse {

class Copiers : io::Pinned {
public:
    Copiers(io::Loop& home, const Lanes& threads)
        : lanes(threads), device_(home, io::Semaphore::everything) {}

    // Each thread in turn. Null for the caller's own.
    Lane* next();
    // Runs `copy`, which uses the FUSE device and does not wait. Once stop() has begun, it runs here instead.
    io::Task<void> run(Lane& lane, std::function<void()> copy);
    // When it ends, the device may be closed.
    io::Task<void> stop();

    const Lanes& lanes;

private:
    size_t turn_ = 0;
    io::Semaphore device_;
    io::Semaphore::Permit stopped_;
};

} // namespace nfsrdma::fuse
