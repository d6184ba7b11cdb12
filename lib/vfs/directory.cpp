#include "lib/vfs/directory.hpp"

#include <bit>

#include "lib/proto/backend.hpp"
#include "lib/vfs/superblock.hpp"

namespace nfsrdma::vfs {
namespace {

// Pages that hold only . and .., or nothing.
constexpr int max_barren_pages = 16;
constexpr std::chrono::seconds details_lifetime{1};

Error circle_of_cookies() {
    return {Layer::nfs, ELOOP, "the server's directory cookies go round in a circle"};
}

} // namespace

io::Task<SharedPage> read_page(Inode& directory, const rpc::SharedCredential& credential,
                               DirectoryCursor cursor, Purpose purpose) {
    Superblock& superblock = directory.superblock;
    const Caller caller{credential.get()};
    const auto page = std::make_shared<ListedPage>();
    page->start = cursor.cookie;
    page->asked = superblock.now();
    page->horizon = superblock.horizon();
    // The kernel learns of no file from a page that was read for details alone, so a listing does better
    // with a new one.
    if (purpose != Purpose::details && !directory.is_stale() &&
        page->horizon.finds_at_rest(directory.attributes()))
        page->holds_at = directory.attributes().change;
    DirectoryPage& given = *page;
    CO_ASSIGN(given, co_await superblock.backend().read_directory(caller, directory.handle, cursor,
                                                                  purpose != Purpose::names));
    page->arrived = superblock.loop().now();

    std::vector<DirectoryEntry>& entries = page->entries;
    for (DirectoryEntry& entry : entries) {
        if (!check_name(entry.name)) co_return absurd_reply("a directory entry with an impossible name");
        if (const InodeRef known = entry.details ? superblock.find_inode(entry.details->handle) : nullptr)
            entry.details->attributes.size = known->reconcile(entry.details->attributes.size, page->asked);
    }
    page->end = entries.empty() ? page->start : entries.back().cookie;
    if (!page->at_end && !entries.empty() && page->end == page->start) co_return circle_of_cookies();
    std::erase_if(entries,
                  [](const DirectoryEntry& entry) { return entry.name == "." || entry.name == ".."; });
    if (std::ranges::count(entries, 0U, &DirectoryEntry::cookie) > 0)
        co_return Error(Layer::nfs, ELOOP, "the server's directory cookies lead back to the start");
    // Whoever may not search the directory is told less than the next reader would be.
    const bool lacks_details = purpose == Purpose::names
                                   ? directory.entries.is_guarded()
                                   : !std::ranges::all_of(entries, [](const DirectoryEntry& entry) {
                                         return entry.details.has_value();
                                     });
    if (lacks_details) page->holds_at.reset();
    const bool is_barren = !page->at_end && page->end == page->start;
    if (superblock.has_kernel() && !is_barren) ListingCache::of(directory).add(page);
    co_return SharedPage(page);
}

io::Task<std::span<const DirectoryEntry>> Directory::entries_after(uint64_t cookie, bool with_details) {
    if (cookie != 0 && page_) {
        const std::span<const DirectoryEntry> held = page_->entries;
        // From the back: entries may share a cookie, and going on after the first would repeat the rest.
        const auto next =
            std::ranges::find(held.rbegin(), held.rend(), cookie, &DirectoryEntry::cookie).base();
        if (next != held.begin() && (next != held.end() || page_->at_end))
            co_return std::span(next, held.end());
        if (next != held.begin()) cookie = page_->end;
        if (cookie == page_->start && !held.empty()) co_return held;
    }
    if (cookie == 0 || !page_ || cookie != page_->end) landmark_ = pages_ = 0;
    for (int page = 0; page < max_barren_pages; ++page) {
        CO_TRY(co_await fetch(cookie, with_details));
        if (!page_->entries.empty() || page_->at_end)
            co_return std::span<const DirectoryEntry>(page_->entries);
        cookie = page_->end;
    }
    co_return absurd_reply("a directory listing that never gets anywhere");
}

bool Directory::has_fresh_details() const {
    if (is_from_cache_) return inode_->listing->is_recent(*page_);
    return page_->asked > inode_->changed() &&
           inode_->superblock.loop().now() < page_->arrived + details_lifetime;
}

// The cache is as good as the check at the open, so a rewind goes to the server.
io::Task<void> Directory::fetch(uint64_t cookie, bool with_details) {
    const bool may_use_cache = inode_->listing && (!page_ || (is_from_cache_ && cookie != 0));
    SharedPage page = may_use_cache ? inode_->listing->page_at(cookie) : nullptr;
    const bool is_from_cache = page != nullptr;
    if (!page) {
        const DirectoryCursor cursor{cookie, cookie == 0 || !page_ ? Verifier{} : page_->verifier};
        CO_ASSIGN(page, co_await read_page(*inode_, credential_, cursor,
                                           with_details ? Purpose::names_and_details : Purpose::names));
    }
    if (!page->at_end && page->end != page->start) {
        if (page->end == landmark_) co_return circle_of_cookies();
        if (std::has_single_bit(++pages_)) landmark_ = page->end;
    }
    page_ = std::move(page);
    is_from_cache_ = is_from_cache;
    co_return {};
}

} // namespace nfsrdma::vfs
