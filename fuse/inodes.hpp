// The inodes that the kernel has: their ids, and how many lookups of each it has counted.
#pragma once

#include "fuse/forgotten_handles.hpp"
#include "fuse/kernel_size.hpp"
#include "fuse/libfuse.hpp"
#include "fuse/offsets.hpp"
#include "lib/vfs/operations.hpp"

namespace nfsrdma::fuse {

using vfs::Inode;
using vfs::InodeRef;

// It ends when the kernel forgets the inode, so no reference to it may be kept across a wait.
struct KernelInode final : vfs::KernelCache::InodeState, vfs::HandleHook {
    static KernelInode& of(Inode& inode);

    // After a change of anything that stored::Node has.
    void update_ledger();
    void note_names_changed() override { update_ledger(); }
    void note_told(const Attributes& attributes);
    bool may_have_pages() const { return page_fills != page_fills_dropped; }

    fuse_ino_t id = 0; // until the kernel is first told of it
    uint64_t lookups = 0;
    InodeRef held_for_kernel;
    KernelSize size;
    // Its buffered transfers, with one for those that a former daemon may have served.
    uint64_t page_fills = 1;
    uint64_t page_fills_dropped = 0;
    // Of a listing that has not reached its end, for whoever goes on with it through another open.
    std::shared_ptr<Offsets> offsets;
    fuse_ino_t next_listed = 0;
    bool was_asked_for_acl = false; // since it was listed
    bool follows_one_asked = false;
    bool has_lent_attributes = false; // the kernel may have them for a reader
    bool has_owners = false;          // for the root, which the kernel begins without
    bool was_entered = false;         // it may be someone's working directory

private:
    stored::Record record_;
    std::array<uint32_t, 3> recorded_rights_{};
};

class Nodes : io::NonMovable {
public:
    explicit Nodes(vfs::Superblock& superblock)
        : superblock_(superblock), forgotten_(superblock.environment.ledger) {}

    // An id comes from the server's handle, so that a file has the same one each time that the kernel learns
    // of it.
    fuse_ino_t give_id(Inode& inode);
    // Null once the kernel has forgotten it.
    InodeRef find(fuse_ino_t id) const;
    std::optional<FileHandle> handle_of(fuse_ino_t id) const;
    void forget(fuse_ino_t id, uint64_t lookups);

    // Takes on a former daemon's, with their names.
    Result<void> inherit(const Takeover& takeover);
    bool has_exposed_any() const;
    // It walks them all.
    size_t count() const { return by_id_.size(); }
    // Before a hand-over.
    void complete_ledger() { forgotten_.complete_ledger(); }

private:
    struct IdOf {
        using type = fuse_ino_t;
        fuse_ino_t operator()(const KernelInode& inode) const { return inode.id; }
    };

    vfs::Superblock& superblock_;
    boost::intrusive::set<KernelInode, boost::intrusive::key_of_value<IdOf>,
                          boost::intrusive::constant_time_size<false>>
        by_id_;
    ForgottenHandles forgotten_;
};

// 0 if the kernel has not been told of it.
fuse_ino_t node_id(const Inode& inode);
// Before a reply with the inode's id, so that a successor knows every id that the kernel has. If the reply
// fails, Nodes::forget() undoes it.
void count_lookup(Inode& inode);

// From the root of the mount, for which it is empty. Nothing if that is unknown.
std::optional<std::string> path_of(const Inode& inode);

uint64_t inode_number(const vfs::Superblock& superblock, const Attributes& attributes);
inline uint64_t inode_number(const Inode& inode) {
    return inode_number(inode.superblock, inode.attributes());
}

} // namespace nfsrdma::fuse
