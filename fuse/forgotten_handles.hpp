// The server's handles for the inodes that the kernel forgot last. A program's file handle holds only a node
// id, and the daemon is not told which ids have been handed out like that.
#pragma once

#include <array>

#include "lib/proto/takeover.hpp"

namespace nfsrdma::fuse {

class ForgottenHandles {
public:
    // At least this much is kept, and at most twice as much. A file takes its handle's size and 9 bytes.
    static constexpr size_t bytes_kept = size_t{8} << 20;

    explicit ForgottenHandles(rpc::Ledger* ledger = nullptr) : ledger_(ledger) {}

    void add(uint64_t node, const FileHandle& handle);
    // It reads them all, which costs about as much as a few calls to the server.
    std::optional<FileHandle> find(uint64_t node) const;

    // They go into the ledger in batches, so a crash loses the latest few.
    void complete_ledger();
    Result<void> inherit(const Takeover& takeover);

private:
    rpc::Ledger* ledger_;
    stored::ForgottenNodes unrecorded_;
    std::array<std::vector<stored::Record>, 2> records_; // as logs_
    // The newer first. Each is a run of records: an id, a length and a handle.
    std::array<std::vector<std::byte>, 2> logs_;
};

} // namespace nfsrdma::fuse
