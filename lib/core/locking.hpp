// Takes locks so that they order data too, and waits for those that others hold.
#pragma once

#include "lib/core/file_system.hpp"

namespace nfsrdma {

// Without `wait`, a conflict gives EAGAIN. What was written before is stable before the lock changes,
// and a lock is given up only once the I/O in progress has ended.
io::Task<void> set_lock(FileSystem& files, File& file, Lock lock, LockWait* wait);

io::Task<std::optional<Lock>> test_lock(FileSystem& files, File& file, const Lock& lock);

} // namespace nfsrdma
