// The nfs_done event, for both versions of the protocol.
#pragma once

#include "rpc/call.hpp"
#include "rpc/io/task.hpp"

namespace nfsrdma {

// `operation` sends `call` as often as it takes. While the event is off, this gives it back as it is.
io::Task<void> traced(trace::Tracer& tracer, const rpc::Call& call, io::Task<void> operation);

} // namespace nfsrdma
