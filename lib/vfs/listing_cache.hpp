// The first pages of a directory's listing. They serve the next listing, and the lookups of a program that
// goes through many of the names without listing them.
#pragma once

#include <unordered_map>

#include "lib/vfs/cache_budget.hpp"
#include "lib/vfs/moment.hpp"
#include "rpc/credential.hpp"
#include "rpc/io/sync.hpp"

namespace nfsrdma::vfs {

class Inode;

// Without . and ..
struct ListedPage : DirectoryPage {
    // The cookies that it was asked for with, and that the next page is.
    uint64_t start = 0;
    uint64_t end = 0;
    Moment asked{};
    Horizon horizon;
    io::TimePoint arrived;
    // The directory's change attribute, if it may be listed again for as long as that stays the same.
    std::optional<uint64_t> holds_at;
};
using SharedPage = std::shared_ptr<const ListedPage>;

class ListingCache final : public CacheBudget::Member {
public:
    // A name's details, which last as long as their page.
    struct Found {
        SharedPage page;
        const Entry* entry = nullptr;
    };

    static ListingCache& of(Inode& directory);
    explicit ListingCache(Inode& directory);

    // Ignores a page that neither starts the listing nor follows the last.
    void add(const SharedPage& page);
    // Null unless the server would still give the same names.
    SharedPage page_at(uint64_t cookie) const;
    // The kernel then has the files too, so a later listing needs only the names.
    void note_read_to_end() { was_read_to_end_ = true; }
    // Whether its details may still be used.
    bool is_recent(const ListedPage& page) const;
    // After a change of the directory.
    void forget();
    // After the server has said that there is no such name.
    void note_absent(const std::string& name);

    // After the server had to be asked about one of the names.
    void note_miss();
    // Whether details_of() may find anything.
    bool may_have_details() const;
    // It reads one more page if there have been enough misses. `entry` is null if the name is in none.
    io::Task<Found> details_of(const std::string& name, rpc::SharedCredential credential);

private:
    void evict() override;
    bool has_recent_pages() const { return !pages_.empty() && is_recent(*pages_.back()); }
    bool is_page_due() const;
    Found find(const std::string& name);
    io::Task<void> read_next_page(const rpc::SharedCredential& credential);

    Inode& directory_;
    std::vector<SharedPage> pages_;
    size_t entries_ = 0;
    // Of the first `indexed_pages_`.
    std::unordered_map<std::string_view, std::pair<size_t, const Entry*>> by_name_;
    size_t indexed_pages_ = 0;
    Moment forgotten_{};
    unsigned misses_ = 0;
    Moment missed_{};
    io::TimePoint last_miss_;
    bool was_read_to_end_ = false;
    bool is_examined_ = false; // its files' attributes are wanted, which only a new listing brings
    bool is_unreadable_ = false;
    io::Semaphore reading_;
};

} // namespace nfsrdma::vfs
