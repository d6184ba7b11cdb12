// What the daemon asks of the kernel so as to go on working when memory is short. Each takes
// CAP_SYS_RESOURCE.
#pragma once

namespace nfsrdma::fuse {

// Must come before any thread, since threads inherit it and cannot be given it later.
void protect_from_memory_pressure();

// For a child that is about to run another program. It makes only system calls, so it may follow vfork.
void give_up_protection();

} // namespace nfsrdma::fuse
