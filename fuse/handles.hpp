// What the kernel's `fh` stands for. It is the number of the request that opened it, which is never used
// again and means the same to every daemon.
#pragma once

#include <unordered_map>

#include "fuse/inodes.hpp"
#include "lib/vfs/directory.hpp"

namespace nfsrdma::fuse {

struct OpenHandle : io::NonMovable {
    OpenHandle(uint64_t number, std::unique_ptr<vfs::OpenFile> opened)
        : key(number), file(std::move(opened)) {}

    const uint64_t key;
    const std::unique_ptr<vfs::OpenFile> file;
    stored::Record tickets; // under Kerberos
};
using FileRef = std::shared_ptr<OpenHandle>;

struct Listing : io::NonMovable {
    Listing(uint64_t number, const InodeRef& inode, rpc::SharedCredential credential)
        : key(number),
          directory(inode, std::move(credential)),
          lookups_at_open(inode->entries.lookups),
          turn(inode->superblock.loop(), 1) {}

    // Before each reply that gives the kernel the listing, or offsets in it.
    void update_ledger(const Inode& inode) {
        rpc::Ledger* ledger = inode.superblock.environment.ledger;
        if (ledger == nullptr) return;
        const uint64_t of_offsets = offsets ? offsets->record_in(*ledger) : 0;
        record.store(*ledger, stored::Listing{key, node_id(inode), stored::User::of(*directory.credential()),
                                              of_offsets});
    }

    const uint64_t key;
    vfs::Directory directory;
    std::shared_ptr<Offsets> offsets;
    size_t inodes_told = 0;
    fuse_ino_t last_told = 0;
    uint32_t lookups_at_open;
    io::Semaphore turn;
    stored::Record record;
};
using ListingRef = std::shared_ptr<Listing>;

// Those that the kernel has yet to release.
template <class Handle>
struct Handles : std::unordered_map<uint64_t, std::shared_ptr<Handle>> {
    // Null for none, and for a RELEASE that a former daemon had begun.
    std::shared_ptr<Handle> named_in(const fuse_file_info& info) const {
        const auto found = this->find(info.fh);
        return found != this->end() ? found->second : nullptr;
    }
};

} // namespace nfsrdma::fuse
