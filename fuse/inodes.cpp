#include "fuse/inodes.hpp"

namespace nfsrdma::fuse {

KernelInode& KernelInode::of(Inode& inode) {
    if (!inode.kernel_state) inode.kernel_state = std::make_unique<KernelInode>();
    return static_cast<KernelInode&>(*inode.kernel_state);
}

fuse_ino_t Nodes::give_id(Inode& inode) {
    if (const fuse_ino_t id = node_id(inode); id != 0) return id;
    KernelInode& known = KernelInode::of(inode);
    known.id = FileHandleHash()(inode.handle);
    while (known.id <= FUSE_ROOT_ID || !by_id_.insert(known).second) ++known.id;
    return known.id;
}

InodeRef Nodes::find(fuse_ino_t id) const {
    if (id == FUSE_ROOT_ID) return superblock_.root().ref();
    const auto found = by_id_.find(id);
    return found != by_id_.end() ? found->held_for_kernel : nullptr;
}

std::optional<FileHandle> Nodes::handle_of(fuse_ino_t id) const {
    const InodeRef inode = find(id);
    return inode ? inode->handle : forgotten_.find(id);
}

void Nodes::forget(fuse_ino_t id, uint64_t lookups) {
    const InodeRef inode = find(id);
    if (!inode || id == FUSE_ROOT_ID) return;
    KernelInode& known = KernelInode::of(*inode);
    known.lookups -= std::min(known.lookups, lookups);
    if (known.lookups > 0) return;
    if (!inode->was_removed) forgotten_.add(id, inode->handle);
    inode->on_evicted();
}

fuse_ino_t node_id(const Inode& inode) {
    if (&inode == &inode.superblock.root()) return FUSE_ROOT_ID;
    return inode.kernel_state ? static_cast<const KernelInode&>(*inode.kernel_state).id : 0;
}

void count_lookup(Inode& inode) {
    KernelInode& known = KernelInode::of(inode);
    if (known.lookups++ == 0) known.held_for_kernel = inode.ref();
}

std::optional<std::string> path_of(const Inode& inode) {
    std::string path;
    for (const Inode* above = &inode; above != &inode.superblock.root(); above = above->parent()) {
        if (above->names.empty() || path.size() > PATH_MAX) return std::nullopt;
        path.insert(0, "/" + *above->names.front().name);
    }
    return path;
}

// File ids are unique only within one of the server's file systems, and FUSE has one device for all.
uint64_t inode_number(const vfs::Superblock& superblock, const Attributes& attributes) {
    const uint64_t distance = attributes.fsid ^ superblock.fsid;
    constexpr uint64_t golden_ratio = 0x9e37'79b9'7f4a'7c15;
    const uint64_t spread = distance * golden_ratio;
    return attributes.fileid ^ spread ^ (spread << 32);
}

} // namespace nfsrdma::fuse
