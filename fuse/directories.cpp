// Listing directories. An offset is the server's cookie, so it holds while the directory changes.
#include "fuse/operations.hpp"

namespace nfsrdma::fuse {
namespace {

// Where a listing goes on after the two entries that are made up here. ext4's last cookie is INT64_MAX.
constexpr off_t after_dot = INT64_MAX - 2;
constexpr off_t after_dot_dot = INT64_MAX - 1;
constexpr std::chrono::seconds details_lifetime{1};
constexpr size_t nodes_told_unasked = 1024;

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
fuse_entry_param bare_entry(const Volume& volume, const Attributes& attributes) {
    fuse_entry_param entry{};
    entry.attr.st_ino = volume.inode_number(attributes.fsid, attributes.fileid);
    entry.attr.st_mode = mode_bits_of(attributes.type);
    return entry;
}

io::Task<void> open_directory(Request& request, NodeRef node, fuse_file_info info) {
    Volume& volume = request.volume;
    // The kernel does not wait for a release, so a program may reach a hidden name before its removal does.
    CO_TRY(co_await volume.files().silly_renames().await_deletions());
    if (volume.options.close_to_open) node->rights.clear();
    CO_ASSIGN(const uint32_t granted, co_await volume.rights_of(*node, request.credential()));
    if ((granted & rights::read) == 0) co_return Error(Layer::nfs, EACCES);

    const auto listing = std::make_shared<Listing>(
        volume.environment.loop, Directory(volume.files(), request.credential(), node->handle));
    listing->node = node;
    listing->names_asked_for_at_open = node->names_asked_for;
    info.fh = reinterpret_cast<uintptr_t>(listing.get());
    if (!request.reply(fuse_reply_open, &info)) co_return {};
    listing->held_for_kernel = listing;
    volume.listings.push_back(*listing);
    co_return {};
}

// A page is handed out over several requests, by which time its details may be out of date.
bool details_hold(const Volume& volume, Listing& listing) {
    const io::TimePoint now = volume.environment.loop.now();
    const Moment asked = listing.directory.asked();
    if (std::exchange(listing.page_asked, asked).count != asked.count) listing.page_arrived = now;
    return asked.count > listing.node->changed.count && now < listing.page_arrived + details_lifetime;
}

// Each node costs memory here and in the kernel, so a long listing brings them only once its names are looked
// up.
bool wants_nodes(const Volume& volume, const Listing& listing) {
    return volume.options.always_readdirplus || listing.nodes_told < nodes_told_unasked ||
           listing.node->names_asked_for != listing.names_asked_for_at_open;
}

template <bool plus>
io::Task<void> list(Request& request, NodeRef node, size_t size, off_t offset, ListingRef listing) {
    Volume& volume = request.volume;
    const auto turn = co_await listing->turn.acquire();
    const bool from_start = offset == 0 || offset == after_dot || offset == after_dot_dot;
    const uint64_t cookie = from_start ? 0 : static_cast<uint64_t>(offset);
    // Even a plain listing is far more useful with its entries' types, which only the details give.
    CO_ASSIGN(const auto entries,
              co_await listing->directory.entries_after(cookie, volume.options.readdirplus));

    Batch batch(size, plus);
    if (offset == 0) batch.add(".", bare_entry(volume, node->attributes), after_dot);
    if (offset == 0 || offset == after_dot) {
        batch.add("..", bare_entry(volume, (node->parent() != nullptr ? *node->parent() : *node).attributes),
                  after_dot_dot);
    }
    const bool with_nodes = details_hold(volume, *listing) && plus && wants_nodes(volume, *listing);
    std::vector<NodeRef> told;
    for (const DirectoryEntry& entry : entries) {
        if (!batch.has_room(entry.name)) break;
        const auto next = static_cast<off_t>(entry.cookie);
        if (!entry.details) {
            batch.add(entry.name,
                      bare_entry(volume, {.type = {}, .fsid = node->attributes.fsid, .fileid = entry.fileid}),
                      next);
        } else if (!with_nodes) {
            batch.add(entry.name, bare_entry(volume, entry.details->attributes), next);
        } else {
            Node& child = *told.emplace_back(volume.nodes.find_or_add(*entry.details));
            batch.add(entry.name,
                      volume.describe(*node, entry.name, child, entry.details->attributes,
                                      listing->directory.asked()),
                      next);
        }
    }
    if (!batch.send(request)) co_return {};
    listing->nodes_told += told.size();
    for (const NodeRef& child : told) NodeTable::count_lookup(*child);
    co_return {};
}

io::Task<void> release_directory(Request& /*request*/, NodeRef /*node*/, ListingRef listing) {
    listing->held_for_kernel.reset();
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
