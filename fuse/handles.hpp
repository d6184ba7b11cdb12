// What the kernel's `fh` points at.
#pragma once

#include "fuse/inodes.hpp"
#include "lib/vfs/directory.hpp"

namespace nfsrdma::fuse {

// Each holds itself until the kernel releases it.
template <class Handle>
std::shared_ptr<Handle> handle_in(const fuse_file_info& info) {
    return info.fh != 0 ? reinterpret_cast<Handle*>(info.fh)->held_for_kernel : nullptr;
}

struct OpenHandle : io::ListHook<>, io::NonMovable {
    std::shared_ptr<OpenHandle> held_for_kernel;
    std::unique_ptr<vfs::OpenFile> file;
};
using FileRef = std::shared_ptr<OpenHandle>;

struct Listing : io::ListHook<>, io::NonMovable {
    Listing(const InodeRef& inode, rpc::SharedCredential credential)
        : directory(inode, std::move(credential)),
          lookups_at_open(inode->entries.lookups),
          turn(inode->superblock.loop(), 1) {}

    std::shared_ptr<Listing> held_for_kernel;
    vfs::Directory directory;
    std::shared_ptr<Offsets> offsets;
    size_t inodes_told = 0;
    fuse_ino_t last_told = 0;
    uint32_t lookups_at_open;
    io::Semaphore turn;
};
using ListingRef = std::shared_ptr<Listing>;

} // namespace nfsrdma::fuse
