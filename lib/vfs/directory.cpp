#include "lib/vfs/directory.hpp"

#include <bit>

#include "lib/proto/backend.hpp"
#include "lib/vfs/superblock.hpp"

namespace nfsrdma::vfs {
namespace {

// Pages that hold only . and .., or nothing.
constexpr int max_barren_pages = 16;
constexpr std::chrono::seconds details_lifetime{1};

} // namespace

io::Task<std::span<const DirectoryEntry>> Directory::entries_after(uint64_t cookie, bool with_details) {
    if (cookie != 0) {
        const std::span<const DirectoryEntry> held = page_.entries;
        // From the back: entries may share a cookie, and going on after the first would repeat the rest.
        const auto next =
            std::ranges::find(held.rbegin(), held.rend(), cookie, &DirectoryEntry::cookie).base();
        if (next != held.begin() && (next != held.end() || page_.at_end))
            co_return std::span(next, held.end());
        if (next != held.begin()) cookie = page_end_;
        if (cookie == page_start_ && !held.empty()) co_return held;
    }
    if (cookie == 0 || cookie != page_end_) landmark_ = pages_ = 0;
    for (int page = 0; page < max_barren_pages; ++page) {
        CO_TRY(co_await fetch(cookie, with_details));
        if (!page_.entries.empty() || page_.at_end) co_return std::span<const DirectoryEntry>(page_.entries);
        cookie = page_end_;
    }
    co_return absurd_reply("a directory listing that never gets anywhere");
}

bool Directory::has_fresh_details() const {
    return asked_ > inode_->changed() && inode_->superblock.loop().now() < arrived_ + details_lifetime;
}

io::Task<void> Directory::fetch(uint64_t cookie, bool with_details) {
    Superblock& superblock = inode_->superblock;
    const DirectoryCursor cursor{cookie, cookie == 0 ? Verifier{} : page_.verifier};
    const Caller caller{credential_.get()};
    const Moment asked = superblock.now();
    CO_ASSIGN(DirectoryPage page,
              co_await superblock.backend().read_directory(caller, inode_->handle, cursor, with_details));
    for (DirectoryEntry& entry : page.entries) {
        if (!check_name(entry.name)) co_return absurd_reply("a directory entry with an impossible name");
        if (const InodeRef known = entry.details ? superblock.find_inode(entry.details->handle) : nullptr)
            entry.details->attributes.size = known->reconcile(entry.details->attributes.size, asked);
    }
    const uint64_t end = page.entries.empty() ? cookie : page.entries.back().cookie;
    if (!page.at_end && !page.entries.empty()) {
        if (end == cookie || end == landmark_)
            co_return Error(Layer::nfs, ELOOP, "the server's directory cookies go round in a circle");
        if (std::has_single_bit(++pages_)) landmark_ = end;
    }
    std::erase_if(page.entries,
                  [](const DirectoryEntry& entry) { return entry.name == "." || entry.name == ".."; });
    if (std::ranges::count(page.entries, 0U, &DirectoryEntry::cookie) > 0)
        co_return Error(Layer::nfs, ELOOP, "the server's directory cookies lead back to the start");
    page_ = std::move(page);
    page_start_ = cookie;
    page_end_ = end;
    asked_ = asked;
    arrived_ = superblock.loop().now();
    co_return {};
}

} // namespace nfsrdma::vfs
