// Each event as a USDT probe of the provider `nfsrdma`.
#pragma once

#include "trace/events.hpp"
#include "trace/layout.hpp"

// A tracer raises a probe's semaphore while it is attached. <sys/sdt.h> fixes these names.
extern "C" {
#define NFSRDMA_SEMAPHORE(name, mode, format, summary) \
    extern __attribute__((visibility("hidden"))) volatile unsigned short nfsrdma_##name##_semaphore;
NFSRDMA_EVENTS(NFSRDMA_SEMAPHORE)
#undef NFSRDMA_SEMAPHORE
}

namespace nfsrdma::trace {

inline constexpr std::array probe_semaphores{
#define NFSRDMA_SEMAPHORE(name, mode, format, summary) &nfsrdma_##name##_semaphore,
    NFSRDMA_EVENTS(NFSRDMA_SEMAPHORE)
#undef NFSRDMA_SEMAPHORE
};

// The arguments are the path, the task, the XID and then the fields, with text as a C string.
void fire_probe(Event event, Record record);

} // namespace nfsrdma::trace
