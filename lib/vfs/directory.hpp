// Lists a directory one page at a time, in bounded memory.
#pragma once

#include "lib/vfs/inode.hpp"

namespace nfsrdma::vfs {

enum class Purpose : uint8_t { names, names_and_details, details };

// From the server. Under a kernel, the directory's ListingCache gets it too.
io::Task<SharedPage> read_page(Inode& directory, const rpc::SharedCredential& credential,
                               DirectoryCursor cursor, Purpose purpose);

// One task at a time may use it.
class Directory {
public:
    Directory(InodeRef inode, rpc::SharedCredential credential)
        : inode_(std::move(inode)), credential_(std::move(credential)) {}

    // The entries after `cookie`, without . and .., until the next call. Empty only at the end.
    // Cookie 0 starts afresh.
    io::Task<std::span<const DirectoryEntry>> entries_after(uint64_t cookie, bool with_details);
    const InodeRef& inode() const { return inode_; }
    const rpc::SharedCredential& credential() const { return credential_; }
    // The one that those entries are in.
    const ListedPage& page() const { return *page_; }
    // A page is handed out over several calls, by which time its details may be out of date.
    bool has_fresh_details() const;
    bool is_from_cache() const { return is_from_cache_; }

private:
    io::Task<void> fetch(uint64_t cookie, bool with_details);

    InodeRef inode_;
    rpc::SharedCredential credential_;
    SharedPage page_;
    bool is_from_cache_ = false;
    // For finding a cycle of cookies in constant memory (Brent's method).
    uint64_t landmark_ = 0;
    uint64_t pages_ = 0;
};

} // namespace nfsrdma::vfs
