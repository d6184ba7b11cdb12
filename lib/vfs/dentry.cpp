#include "lib/vfs/dentry.hpp"

#include <sys/stat.h>

#include "lib/vfs/superblock.hpp"

namespace nfsrdma::vfs {
namespace {

using namespace std::chrono_literals;

// The kernel never says when it forgets that a name is absent, so these need a limit.
constexpr size_t max_absent = 1024;
// The kernel counts a timeout from when it has the reply.
constexpr std::chrono::seconds kernel_delay = 1s;

void note_names_changed(const Inode* inode) {
    if (inode != nullptr && inode->kernel_state) inode->kernel_state->note_names_changed();
}

} // namespace

bool Dentry::has_timed_out() const {
    const Superblock& superblock = directory->superblock;
    return superblock.loop().now() >= confirmed + superblock.policy().directories.most + kernel_delay;
}

void Dentry::confirm(const Attributes& seen, Moment when, Horizon horizon) {
    asked = when;
    target_change = seen.change;
    target_was_at_rest = horizon.finds_at_rest(seen);
}

const Dentry* DentryTable::find(const std::string& name) const {
    const auto found = by_name_.find(name);
    return found != by_name_.end() ? &found->second : nullptr;
}

InodeRef DentryTable::inode_named(const std::string& name) const {
    const Dentry* known = find(name);
    return known != nullptr && known->target != nullptr ? known->target->ref() : nullptr;
}

bool DentryTable::is_absent(const std::string& name) const {
    const Dentry* known = find(name);
    return known != nullptr && known->target == nullptr && known->asked > directory_.changed() &&
           directory_.superblock.loop().now() < known->confirmed + directory_.lifetime();
}

bool DentryTable::knows_all_names() const {
    const Superblock& superblock = directory_.superblock;
    return seen_alone_ && superblock.policy().names == LookupCache::all &&
           superblock.loop().now() < *seen_alone_ + directory_.lifetime();
}

Dentry& DentryTable::set(const std::string& name, Inode* target) {
    // A directory has one name. If it had another, someone else has moved it.
    if (target != nullptr && target->is_directory() && !target->names.empty()) {
        const Dentry& old = target->names.front();
        if (old.directory != &directory_ || *old.name != name) old.directory->entries.drop(*old.name);
    }
    const auto [position, is_new] = by_name_.try_emplace(name);
    Dentry& dentry = position->second;
    if (!is_new && dentry.target == nullptr) --absent_;
    const Inode* former = dentry.target;
    const bool is_news = target != former || (target != nullptr && &target->names.front() != &dentry);
    dentry.io::ListHook<ByTarget>::unlink();
    dentry.io::ListHook<ByTrust>::unlink();
    dentry.directory = &directory_;
    dentry.name = &position->first;
    dentry.target = target;
    dentry.target_was_at_rest = false;
    if (target != nullptr) {
        target->names.push_front(dentry);
    } else {
        ++absent_;
    }
    if (is_news) note_names_changed(target);
    if (former != target) note_names_changed(former);
    return dentry;
}

void DentryTable::drop(const std::string& name) {
    const auto found = by_name_.find(name);
    if (found == by_name_.end()) return;
    const Inode* target = found->second.target;
    if (target == nullptr) --absent_;
    by_name_.erase(found);
    note_names_changed(target);
}

void DentryTable::inherit(const std::string& name, Inode& target) {
    Dentry& dentry = set(name, &target);
    dentry.confirmed = directory_.superblock.loop().now();
    trusted_.push_back(dentry);
    note_trusted();
}

void DentryTable::forget(const Dentry& dentry) {
    seen_alone_.reset();
    drop(*dentry.name);
}

std::chrono::seconds DentryTable::learn(const std::string& name, Inode& target, const Attributes& seen,
                                        Moment asked, Horizon horizon) {
    if (!directory_.superblock.has_kernel()) return 0s;
    Dentry& dentry = set(name, &target);
    dentry.confirm(seen, asked, horizon);
    return trust(dentry, asked);
}

std::chrono::seconds DentryTable::learn_absent(const std::string& name, Moment asked) {
    if (absent_ >= max_absent) distrust();
    const bool may_keep = directory_.superblock.policy().names == LookupCache::all;
    Dentry& dentry = set(name, nullptr);
    dentry.asked = asked;
    const std::chrono::seconds lifetime = may_keep ? trust(dentry, asked) : 0s;
    if (lifetime == 0s) drop(name);
    // The kernel would not ask before it failed an open.
    return directory_.superblock.policy().close_to_open ? 0s : lifetime;
}

// The kernel moves the name with its timeout, into a directory that may be guarded.
void DentryTable::learn_moved(const std::string& name, Inode& target, const DentryTable& from) {
    Dentry& dentry = set(name, &target);
    dentry.asked = directory_.superblock.now();
    dentry.confirmed = directory_.superblock.loop().now();
    trusted_.push_back(dentry);
    if (from.trusted_until_) note_trusted();
    if (!is_guarded()) return;
    directory_.superblock.kernel().expire_name(directory_, name, true);
    if (!from.may_be_skipped()) return;
    directory_.superblock.kernel().expire_attributes(target);
    target.entries.expire_attributes_below();
}

std::chrono::seconds DentryTable::trust(Dentry& dentry, Moment asked) {
    const Superblock& superblock = directory_.superblock;
    dentry.confirmed = superblock.loop().now();
    const bool is_overtaken = asked < std::min(directory_.as_of(), change_seen_);
    if (superblock.policy().names == LookupCache::none || is_guarded() || is_overtaken ||
        (dentry.target != nullptr && dentry.target->is_special()) || directory_.lifetime() == 0s)
        return 0s;
    trusted_.push_back(dentry);
    note_trusted();
    return directory_.lifetime();
}

void DentryTable::note_trusted() {
    const Superblock& superblock = directory_.superblock;
    trusted_until_ = superblock.loop().now() + superblock.policy().directories.most + kernel_delay;
}

void DentryTable::distrust() {
    while (!trusted_.empty()) {
        const Dentry& dentry = io::take_front(trusted_);
        if (dentry.target != nullptr || !directory_.superblock.policy().close_to_open)
            directory_.superblock.kernel().expire_name(directory_, *dentry.name, dentry.target != nullptr);
        if (dentry.target == nullptr) drop(*dentry.name);
    }
}

bool DentryTable::has_closed_mode() const {
    constexpr uint32_t searchable_by_all = S_IXUSR | S_IXGRP | S_IXOTH;
    return (directory_.attributes().permissions & searchable_by_all) != searchable_by_all;
}

bool DentryTable::is_guarded() const {
    const Superblock& superblock = directory_.superblock;
    return superblock.policy().is_shared && (has_closed_mode() || is_exposed_ || directory_.needs_ticket() ||
                                             (superblock.shows_acls.value_or(true) && !acl_lets_all_search_));
}

bool DentryTable::may_be_skipped() const {
    return trusted_until_ && (!is_guarded() || directory_.superblock.loop().recently() < *trusted_until_);
}

bool DentryTable::needs_acl() const {
    const Superblock& superblock = directory_.superblock;
    if (!superblock.policy().is_shared || directory_.needs_ticket()) return false;
    if (!superblock.shows_acls) return &directory_ == &superblock.root();
    return *superblock.shows_acls && acl_as_of_ <= change_seen_ && !has_closed_mode() && !is_exposed_;
}

// An answer that a change may have overtaken can close the directory, but not open it.
void DentryTable::learn_acl(bool lets_all_search, Moment asked) {
    if (asked < acl_as_of_) return;
    acl_as_of_ = asked;
    if (!lets_all_search || asked > change_seen_) acl_lets_all_search_ = lets_all_search;
    review_guard();
}

void DentryTable::note_change() {
    seen_alone_.reset();
    distrust();
    note_own_change();
}

// The server's clock is coarse, so a new ACL could hide among this client's changes, and it would never time
// out.
void DentryTable::note_own_change() {
    change_seen_ = directory_.superblock.now();
    if (directory_.listing) directory_.listing->forget();
    review_guard();
}

void DentryTable::note_made() {
    seen_alone_ = directory_.superblock.loop().now();
}

void DentryTable::note_still_alone() {
    if (seen_alone_) note_made();
}

void DentryTable::note_rights_changed() {
    acl_lets_all_search_ = false;
    note_change();
}

void DentryTable::expose() {
    is_exposed_ = true;
    directory_.superblock.kernel().expire_attributes(directory_);
    note_change();
}

// Names expire only after a while, but attributes at once. Without those, the kernel can show nothing from
// below a directory that has just been closed.
void DentryTable::review_guard() {
    if (std::exchange(was_guarded_, is_guarded()) || !was_guarded_) return;
    distrust();
    expire_attributes_below();
}

// Each directory has one name, so only a way back to this one can be a cycle.
void DentryTable::expire_attributes_below() const {
    std::vector<const DentryTable*> tables{this};
    while (!tables.empty()) {
        const DentryTable* table = tables.back();
        tables.pop_back();
        for (const auto& [name, dentry] : table->by_name_) {
            if (dentry.target == nullptr || dentry.target == &directory_) continue;
            directory_.superblock.kernel().expire_attributes(*dentry.target);
            if (!dentry.target->entries.was_guarded_) tables.push_back(&dentry.target->entries);
        }
    }
}

} // namespace nfsrdma::vfs
