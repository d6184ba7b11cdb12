// What each layer is given when a new daemon takes a mount over.
#pragma once

#include <set>
#include <unordered_map>

#include "lib/proto/lock.hpp"
#include "lib/proto/nfs_inode.hpp"

namespace nfsrdma {

// The layers rebuild their objects from it, and those record themselves in the new daemon's own ledger. The
// former daemon carries on if that fails, so the server hears nothing until the loop next turns.
struct Takeover {
    // Null if that file was being closed.
    OpenContext* open(uint64_t key) const {
        const auto found = opens.find(key);
        return found != opens.end() ? found->second : nullptr;
    }
    bool has_lost(const stored::Handle& handle) const { return lost_servers.contains(handle.value.server); }
    void restore(LockRanges& ranges, uint64_t key) const {
        const auto found = lock_changes.find(key);
        if (found == lock_changes.end()) return;
        for (const FileLock& lock : found->second) ranges.apply(lock);
    }

    const rpc::Heritage& heritage;
    // The former daemon has committed all data, and has begun no request that it has not answered.
    bool is_planned = false;
    // It was watching the server until less than any grace period ago.
    bool is_prompt = false;
    // Those that referrals had led to, and that cannot be reached again. Their files are left behind.
    std::set<ReferredServer> lost_servers;
    // lib/vfs fills these.
    std::unordered_map<uint64_t, OpenContext*> opens;
    std::unordered_map<uint64_t, std::vector<FileLock>> lock_changes;
};

} // namespace nfsrdma
