// Lookups that a directory's listing answers.
#include "lib/vfs/operations.hpp"

namespace nfsrdma::vfs {
namespace {

// Only where the kernel may keep names does an open check its name, and may a name be as old as these.
bool may_stat_ahead(const Inode& directory) {
    const CachePolicy& policy = directory.superblock.policy();
    return policy.lists_details && policy.names != LookupCache::none && policy.files.least.count() > 0 &&
           policy.directories.least.count() > 0 && !directory.entries.is_guarded() &&
           directory.entries.may_be_skipped();
}

// Whether this client has seen or done nothing since that the page could undo.
bool is_latest_word(Inode& directory, const std::string& name, const Entry& entry, const ListedPage& page) {
    Superblock& superblock = directory.superblock;
    const InodeRef inode = superblock.find_inode(entry.handle);
    const Dentry* known = directory.entries.find(name);
    if (known != nullptr && known->asked > page.asked) return false;
    if (!inode) return page.asked > superblock.last_forgotten_change;
    return page.asked > inode->changed() && inode->was_settled(page.asked);
}

} // namespace

void note_miss(Inode& directory) {
    if (may_stat_ahead(directory)) ListingCache::of(directory).note_miss();
}

bool may_have_listed_details(const Inode& directory) {
    return directory.listing && may_stat_ahead(directory) && directory.listing->may_have_details();
}

bool may_be_in_listing(const Inode& inode) {
    return inode.trust_left() == io::Duration() && !inode.is_stale() && inode.write_back == nullptr &&
           !inode.has_delegated_attributes();
}

Named learn_kept_entry(Inode& directory, const std::string& name, const Entry& entry,
                       const ListedPage& page) {
    if (!is_latest_word(directory, name, entry, page)) return {};
    Named named = learn_entry(directory, name, entry, page.asked, page.horizon);
    named.inode->note_age(page.asked, page.arrived);
    const auto age =
        std::chrono::ceil<std::chrono::seconds>(directory.superblock.loop().now() - page.arrived);
    named.trust -= std::min(named.trust, age);
    return named;
}

io::Task<Named> lookup_in_listing(Inode& directory, rpc::SharedCredential credential,
                                  const std::string& name) {
    CO_ASSIGN(auto guard, co_await directory.superblock.name_locks.to_look(directory.handle, name));
    CO_ASSIGN(const bool is_allowed, co_await may_search(directory, credential));
    if (!is_allowed) co_return Named{};
    CO_ASSIGN(const ListingCache::Found found,
              co_await ListingCache::of(directory).details_of(name, credential));
    if (found.entry == nullptr || !may_stat_ahead(directory) || directory.entries.needs_acl() ||
        is_special(found.entry->attributes.type))
        co_return Named{};
    ++directory.entries.lookups;
    Named named = learn_kept_entry(directory, name, *found.entry, *found.page);
    named.guard = std::move(guard);
    co_return named;
}

io::Task<void> refresh_from_listing(Inode& inode, Inode& directory, rpc::SharedCredential credential,
                                    const std::string& name) {
    CO_ASSIGN(const ListingCache::Found found,
              co_await ListingCache::of(directory).details_of(name, credential));
    if (found.entry == nullptr || found.entry->handle != inode.handle ||
        !is_latest_word(directory, name, *found.entry, *found.page))
        co_return {};
    inode.learn(found.entry->attributes, found.page->asked);
    inode.note_age(found.page->asked, found.page->arrived);
    co_return {};
}

} // namespace nfsrdma::vfs
