// Listing directories.
#include "fuse/operations.hpp"

namespace nfsrdma::fuse {
namespace {

constexpr size_t inodes_told_unasked = 1024;

// One reply's entries.
class Batch {
public:
    Batch(size_t size, bool plus) : bytes_(size), plus_(plus) {}

    bool has_room(const std::string& name) { return pack({}, name, {}, 0) <= bytes_.size() - used_; }
    void add(const std::string& name, const fuse_entry_param& entry, off_t next) {
        used_ += pack(std::span(bytes_).subspan(used_), name, entry, next);
    }
    bool send(Request& request) { return request.reply(fuse_reply_buf, bytes_.data(), used_); }

private:
    size_t pack(std::span<char> room, const std::string& name, const fuse_entry_param& entry,
                off_t next) const {
        return plus_ ? fuse_add_direntry_plus(nullptr, room.data(), room.size(), name.c_str(), &entry, next)
                     : fuse_add_direntry(nullptr, room.data(), room.size(), name.c_str(), &entry.attr, next);
    }

    std::vector<char> bytes_;
    bool plus_;
    size_t used_ = 0;
};

// An entry that tells the kernel nothing but an inode number and perhaps a type.
fuse_entry_param bare_entry(const vfs::Superblock& superblock, const Attributes& attributes) {
    fuse_entry_param entry{};
    entry.attr.st_ino = inode_number(superblock, attributes);
    entry.attr.st_mode = mode_bits_of(attributes.type);
    return entry;
}

io::Task<void> open_directory(Request& request, InodeRef inode, fuse_file_info info) {
    // The kernel does not wait for a release, so a program may reach a silly name before its removal does.
    CO_TRY(co_await inode->superblock.silly_renames.await_deletions());
    CO_TRY(co_await vfs::check_may_list(*inode, request.credential()));

    const auto listing = std::make_shared<Listing>(request.number(), inode, request.credential());
    info.fh = listing->key;
    request.connection.listings[info.fh] = listing;
    listing->update_ledger(*inode);
    if (!request.reply(fuse_reply_open, &info)) request.connection.listings.erase(info.fh);
    co_return {};
}

// Each inode costs memory here and in the kernel, so a long listing brings them only once its names are
// looked up.
bool wants_inodes(const MountOptions& options, const Inode& directory, const Listing& listing) {
    return options.always_readdirplus || listing.inodes_told < inodes_told_unasked ||
           directory.entries.lookups != listing.lookups_at_open;
}

// A program may bring an offset from another open, as nfsd does. If that listing is gone, it is a count.
io::Task<void> find_offset(Inode& inode, Listing& listing, off_t offset) {
    std::shared_ptr<Offsets>& latest = KernelInode::of(inode).offsets;
    if (offset != 0 && !listing.offsets) listing.offsets = latest;
    if (offset == 0 || !listing.offsets) listing.offsets = std::make_shared<Offsets>();
    latest = listing.offsets;
    Offsets& offsets = *listing.offsets;
    for (off_t reached = offsets.last(); reached < offset;) {
        CO_ASSIGN(const auto entries,
                  co_await listing.directory.entries_after(offsets.cookie_at(reached), false));
        if (entries.empty()) break;
        for (const DirectoryEntry& entry : entries) {
            CO_ASSIGN(reached, offsets.after(reached, entry.cookie));
        }
    }
    co_return {};
}

vfs::Named learn_new_entry(Inode& directory, const std::string& name, const Entry& entry,
                           const vfs::ListedPage& page) {
    return vfs::learn_entry(directory, name, entry, page.asked, page.horizon);
}

template <bool plus>
io::Task<void> list(Request& request, InodeRef inode, size_t size, off_t offset, ListingRef listing) {
    const MountOptions& options = request.connection.options.mount;
    const vfs::Superblock& superblock = inode->superblock;
    const auto turn = co_await listing->turn.acquire();
    CO_TRY(co_await find_offset(*inode, *listing, offset));
    Offsets& offsets = *listing->offsets;
    const uint64_t cookie = offsets.cookie_at(std::min(offset, offsets.last()));
    io::TaskGroup examining(superblock.loop());
    if (plus && inode->entries.needs_acl())
        examining.spawn(
            vfs::examine_acl(*inode, listing->directory.credential()).under(request.cancellation()));
    // Even a plain listing is far more useful with its entries' types, which only the details give.
    const auto listed = co_await listing->directory.entries_after(cookie, options.readdirplus);
    CO_TRY(co_await examining.join());
    CO_ASSIGN(const auto entries, listed);
    const vfs::ListedPage& page = listing->directory.page();
    if (entries.empty()) {
        KernelInode::of(*inode).offsets.reset();
        vfs::ListingCache::of(*inode).note_read_to_end();
    }

    Batch batch(size, plus);
    if (offset == 0) batch.add(".", bare_entry(superblock, inode->attributes()), Offsets::after_dot);
    if (offset == 0 || offset == Offsets::after_dot) {
        batch.add(
            "..",
            bare_entry(superblock, (inode->parent() != nullptr ? *inode->parent() : *inode).attributes()),
            Offsets::after_dot_dot);
    }
    const bool with_inodes =
        plus && listing->directory.has_fresh_details() && wants_inodes(options, *inode, *listing);
    std::vector<InodeRef> told;
    off_t next = offset;
    for (const DirectoryEntry& entry : entries) {
        if (!batch.has_room(entry.name)) break;
        CO_ASSIGN(next, offsets.after(next, entry.cookie));
        if (!entry.details) {
            batch.add(entry.name,
                      bare_entry(superblock,
                                 {.type = {}, .fsid = inode->attributes().fsid, .fileid = entry.fileid}),
                      next);
            continue;
        }
        const auto learn = listing->directory.is_from_cache() ? vfs::learn_kept_entry : learn_new_entry;
        const vfs::Named child = with_inodes ? learn(*inode, entry.name, *entry.details, page) : vfs::Named();
        if (child.inode) told.push_back(child.inode);
        batch.add(entry.name,
                  child.inode ? entry_of(request.connection, child)
                              : bare_entry(superblock, entry.details->attributes),
                  next);
    }
    listing->update_ledger(*inode);
    for (const InodeRef& child : told) count_lookup(*child);
    if (!batch.send(request)) {
        for (const InodeRef& child : told) request.connection.nodes.forget(node_id(*child), 1);
        co_return {};
    }
    listing->inodes_told += told.size();
    note_listed(request.connection, *listing, told);
    co_return {};
}

io::Task<void> release_directory(Request& request, InodeRef /*inode*/, ListingRef listing) {
    if (listing) request.connection.listings.erase(listing->key);
    co_return {};
}

} // namespace

void add_directory_operations(fuse_lowlevel_ops& operations) {
    operations.opendir = Serve<open_directory>::start;
    operations.readdir = Serve<list<false>>::start;
    operations.readdirplus = Serve<list<true>>::start;
    operations.releasedir = Serve<release_directory>::start;
    // The server makes each change to a directory stable before it answers.
    operations.fsyncdir = [](fuse_req_t request, fuse_ino_t, int, fuse_file_info*) {
        fuse_reply_err(request, 0);
    };
}

} // namespace nfsrdma::fuse
