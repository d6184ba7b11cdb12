#include "fuse/inodes.hpp"

#include <ranges>

namespace nfsrdma::fuse {

KernelInode& KernelInode::of(Inode& inode) {
    if (!inode.kernel_state) inode.kernel_state = std::make_unique<KernelInode>();
    return static_cast<KernelInode&>(*inode.kernel_state);
}

void KernelInode::update_ledger() {
    if (lookups == 0 || id == 0) return;
    const Inode& inode = *held_for_kernel;
    rpc::Ledger* ledger = inode.superblock.environment.ledger;
    if (ledger == nullptr) return;
    const Attributes& known = inode.attributes();
    stored::Node kept{
        id,        lookups,   {inode.handle}, known.type,   known.permissions, known.links,
        known.uid, known.gid, known.fsid,     known.fileid, was_entered,       inode.entries.is_exposed()};
    for (const vfs::Dentry& dentry : inode.names) {
        if (kept.names.items.size() == stored::Node::most_names) break;
        kept.names.items.push_back({node_id(*dentry.directory), {*dentry.name}});
    }
    record_.store(*ledger, kept);
    recorded_rights_ = {known.permissions, known.uid, known.gid};
}

void KernelInode::note_told(const Attributes& attributes) {
    if (recorded_rights_ != std::array{attributes.permissions, attributes.uid, attributes.gid})
        update_ledger();
}

// The kernel may have attributes that the former daemon had yet to take back.
Result<void> Nodes::inherit(const Takeover& takeover) {
    TRY(forgotten_.inherit(takeover));
    TRY_ASSIGN(auto nodes, takeover.heritage.all<stored::Node>());
    std::erase_if(nodes, [&takeover](const stored::Node& kept) { return takeover.has_lost(kept.handle); });
    std::vector<InodeRef> inodes;
    for (const stored::Node& kept : nodes) {
        const Attributes last{.type = kept.type,
                              .permissions = kept.permissions,
                              .links = kept.links,
                              .uid = kept.uid,
                              .gid = kept.gid,
                              .fsid = kept.fsid,
                              .fileid = kept.fileid};
        Inode& inode = *inodes.emplace_back(superblock_.inode_for({kept.handle.value, last}));
        if (node_id(inode) != 0) return rpc::Heritage::damaged();
        inode.note_changed();
        if (kept.is_exposed) inode.entries.expose();
        KernelInode& known = KernelInode::of(inode);
        known.id = kept.id;
        if (!by_id_.insert(known).second) return rpc::Heritage::damaged();
        known.held_for_kernel = inodes.back();
        known.was_entered = kept.was_entered;
        known.has_owners = true;
        known.size.lose_track();
    }
    for (size_t index = 0; index < nodes.size(); ++index) {
        Inode& inode = *inodes[index];
        for (const stored::Node::Name& name : std::views::reverse(nodes[index].names.items)) {
            if (const InodeRef directory = find(name.directory))
                directory->entries.inherit(name.name.value, inode);
        }
        KernelInode::of(inode).lookups = nodes[index].lookups;
        KernelInode::of(inode).update_ledger();
        superblock_.kernel().expire_attributes(inode);
    }
    superblock_.root().invalidate();
    return {};
}

bool Nodes::has_exposed_any() const {
    return std::ranges::any_of(by_id_, [](const KernelInode& known) {
        return known.held_for_kernel && known.held_for_kernel->entries.is_exposed();
    });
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
    if (known.lookups > 0) return known.update_ledger();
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
    known.update_ledger();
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
