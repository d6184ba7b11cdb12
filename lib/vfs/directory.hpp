// Lists a directory one page at a time, in bounded memory.
#pragma once

#include "lib/vfs/inode.hpp"

namespace nfsrdma::vfs {

// One task at a time may use it.
class Directory {
public:
    Directory(InodeRef inode, rpc::SharedCredential credential)
        : inode_(std::move(inode)), credential_(std::move(credential)) {}

    // The entries after `cookie`, without . and .., until the next call. Empty only at the end.
    // Cookie 0 starts afresh.
    io::Task<std::span<const DirectoryEntry>> entries_after(uint64_t cookie, bool with_details);
    const rpc::SharedCredential& credential() const { return credential_; }
    // When those entries were asked for.
    Moment asked() const { return asked_; }
    // A page is handed out over several calls, by which time its details may be out of date.
    bool has_fresh_details() const;

private:
    io::Task<void> fetch(uint64_t cookie, bool with_details);

    InodeRef inode_;
    rpc::SharedCredential credential_;
    DirectoryPage page_;
    Moment asked_{};
    io::TimePoint arrived_;
    uint64_t page_start_ = 0;
    uint64_t page_end_ = 0;
    // For finding a cycle of cookies in constant memory (Brent's method).
    uint64_t landmark_ = 0;
    uint64_t pages_ = 0;
};

} // namespace nfsrdma::vfs
