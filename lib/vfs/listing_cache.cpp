#include "lib/vfs/listing_cache.hpp"

#include "lib/vfs/directory.hpp"
#include "lib/vfs/superblock.hpp"

namespace nfsrdma::vfs {
namespace {

using namespace std::chrono_literals;

constexpr size_t most_entries = 4096;
// In a larger directory, a name is unlikely to be among those.
constexpr uint64_t largest_directory = uint64_t{512} << 10;
// A page costs about as much as this many lookups, so reading one in vain at most doubles the work.
constexpr unsigned misses_per_page = 8;
constexpr io::Duration longest_gap_between_misses = 1s;
constexpr std::chrono::seconds longest_use_of_details = 3s;

} // namespace

ListingCache& ListingCache::of(Inode& directory) {
    if (!directory.listing) directory.listing = std::make_unique<ListingCache>(directory);
    return *directory.listing;
}

ListingCache::ListingCache(Inode& directory)
    : Member(directory.superblock.cache_budget),
      directory_(directory),
      reading_(directory.superblock.loop(), 1) {}

void ListingCache::add(const SharedPage& page) {
    if (page->asked < std::max(forgotten_, directory_.changed())) return;
    if (page->start == 0) evict();
    const bool follows = !pages_.empty() && !pages_.back()->at_end && pages_.back()->end == page->start;
    if ((page->start != 0 && !follows) || entries_ >= most_entries) return;
    pages_.push_back(page);
    entries_ += std::max<size_t>(page->entries.size(), 1);
    charge(sizeof(ListedPage) + page->entries.capacity() * sizeof(DirectoryEntry));
}

// The kernel's trust in the names lasts as long as the directory's lifetime. After that, a new listing saves
// a lookup of each.
SharedPage ListingCache::page_at(uint64_t cookie) const {
    const auto found = std::ranges::find(pages_, cookie, [](const SharedPage& page) { return page->start; });
    if (found == pages_.end() || directory_.trust_left() == io::Duration()) return nullptr;
    const ListedPage& page = **found;
    const bool is_unchanged =
        page.holds_at == directory_.attributes().change && page.asked > directory_.changed();
    const bool is_enough =
        is_recent(page) || (was_read_to_end_ && !is_examined_ &&
                            directory_.superblock.loop().now() < page.arrived + directory_.lifetime());
    return is_unchanged && is_enough ? *found : nullptr;
}

void ListingCache::forget() {
    evict();
    forgotten_ = directory_.superblock.now();
    misses_ = 0;
    is_unreadable_ = false;
}

void ListingCache::note_absent(const std::string& name) {
    if (has_recent_pages() && find(name).entry != nullptr) forget();
}

void ListingCache::evict() {
    decltype(by_name_)().swap(by_name_);
    pages_.clear();
    entries_ = indexed_pages_ = 0;
    was_read_to_end_ = false;
    discharge();
}

void ListingCache::note_miss() {
    const io::TimePoint now = directory_.superblock.loop().now();
    if (now > last_miss_ + longest_gap_between_misses || missed_ < directory_.changed()) misses_ = 0;
    ++misses_;
    last_miss_ = now;
    missed_ = directory_.superblock.now();
}

bool ListingCache::is_recent(const ListedPage& page) const {
    const Superblock& superblock = directory_.superblock;
    const std::chrono::seconds limit = std::min(
        {longest_use_of_details, superblock.policy().files.least, superblock.policy().directories.least});
    return page.asked > directory_.changed() && superblock.loop().now() < page.arrived + limit;
}

bool ListingCache::is_page_due() const {
    const bool has_all = has_recent_pages() && (pages_.back()->at_end || entries_ >= most_entries);
    return misses_ >= misses_per_page && missed_ > directory_.changed() && !has_all && !is_unreadable_ &&
           directory_.superblock.loop().now() <= last_miss_ + longest_gap_between_misses &&
           directory_.attributes().size <= largest_directory;
}

bool ListingCache::may_have_details() const {
    return has_recent_pages() || is_page_due() || reading_.used() > 0;
}

ListingCache::Found ListingCache::find(const std::string& name) {
    for (; indexed_pages_ < pages_.size(); ++indexed_pages_) {
        for (const DirectoryEntry& entry : pages_[indexed_pages_]->entries) {
            if (entry.details) by_name_[entry.name] = {indexed_pages_, &*entry.details};
        }
    }
    const auto found = by_name_.find(name);
    if (found == by_name_.end() || !is_recent(*pages_[found->second.first])) return {};
    return {pages_[found->second.first], found->second.second};
}

io::Task<ListingCache::Found> ListingCache::details_of(const std::string& name,
                                                       rpc::SharedCredential credential) {
    if (Found found = find(name); found.entry != nullptr) co_return found;
    CO_ASSIGN(const auto turn, co_await reading_.acquire_unless_cancelled());
    if (find(name).entry == nullptr && is_page_due()) CO_TRY(co_await read_next_page(credential));
    co_return find(name);
}

io::Task<void> ListingCache::read_next_page(const rpc::SharedCredential& credential) {
    DirectoryCursor cursor;
    if (has_recent_pages()) cursor = {pages_.back()->end, pages_.back()->verifier};
    misses_ = 0;
    is_examined_ = true;
    const Result<SharedPage> page = co_await read_page(directory_, credential, cursor, Purpose::details);
    if (!page && page.error().layer() != Layer::nfs) co_return page.error();
    is_unreadable_ = !page || (!(*page)->entries.empty() && !(*page)->entries.back().details);
    co_return {};
}

} // namespace nfsrdma::vfs
