#include "lib/vfs/inode.hpp"

#include "lib/proto/backend.hpp"
#include "lib/vfs/operations.hpp"

namespace nfsrdma::vfs {
namespace {

constexpr size_t max_known_rights = 64;

} // namespace

// It may stand for a file whose last inode ended while an answer was on its way.
Inode::Inode(Superblock& owner, const Entry& entry)
    : NfsInode(entry.handle),
      superblock(owner),
      entries(*this),
      attributes_(entry.attributes),
      last_write_(owner.last_forgotten_write),
      needs_ticket_(owner.backend().needs_ticket(handle)) {}

Inode::~Inode() {
    superblock.last_forgotten_write = std::max(superblock.last_forgotten_write, last_write_);
    superblock.last_forgotten_change = std::max({superblock.last_forgotten_change, last_write_, changed_});
    drop_names();
}

void Inode::drop_names() {
    while (!names.empty()) names.front().directory->entries.forget(names.front());
}

void Inode::on_evicted() {
    kernel_state.reset();
    drop_names();
    distrust_pages();
}

// The server may run overlapping requests in any order. So, as in Linux's nfs_inode_attrs_cmp(), its own time
// of change decides between those, and the order in which they began only where that is the same.
bool Inode::is_news(const Attributes& attributes, Moment asked) const {
    const bool follows_own_changes = asked > changed_;
    if (as_of_ == Moment() || (follows_own_changes && asked > answered_)) return true;
    if (attributes.changed != attributes_.changed) return attributes.changed > attributes_.changed;
    return follows_own_changes && asked > as_of_;
}

void Inode::learn(const Attributes& attributes, Moment asked) {
    if (is_news(attributes, asked)) return take_in(attributes, asked);
    attributes_.size = reconcile(attributes_.size, as_of_);
}

void Inode::learn_aside(const Attributes& attributes, Moment asked) {
    const Stamp before(attributes_);
    learn(attributes, asked);
    if (kernel_state && before != Stamp(attributes_)) superblock.kernel().expire_attributes(*this);
}

void Inode::note_age(Moment asked, io::TimePoint arrived) {
    if (as_of_ == asked) learned_ = arrived;
}

// Attributes that overlapped it may be from before or after, so they are trusted no more than its own.
void Inode::learn_change(const Attributes& attributes, Moment asked) {
    const bool is_alone = asked > std::max(answered_, changed_);
    if (is_alone || attributes_.changed <= attributes.changed) take_in(attributes, asked);
    note_changed();
    is_stale_ = !is_alone;
}

void Inode::take_in(Attributes attributes, Moment asked) {
    attributes.size = reconcile(attributes.size, asked);
    const Lifetimes& limits = is_directory() ? superblock.policy().directories : superblock.policy().files;
    const io::TimePoint now = superblock.loop().now();
    const bool has_new_rights = attributes.mode() != attributes_.mode() ||
                                attributes.uid != attributes_.uid || attributes.gid != attributes_.gid;
    const bool differs = has_new_rights || as_of_ == Moment() || Stamp(attributes) != Stamp(attributes_);
    if (differs || now >= lifetime_end_) {
        lifetime_ = differs ? limits.least : std::min(std::max(lifetime_ * 2, limits.least), limits.most);
        lifetime_end_ = now + lifetime_;
    }
    if (differs) {
        // A new ACL shows only as a change, but under a delegation each change is this client's.
        if (has_new_rights || delegation() == DelegationId::none) forget_rights();
        link_target.reset();
    }
    has_lost_last_link_ = attributes.links == 0 && (attributes_.links > 0 || has_lost_last_link_);
    attributes.type = attributes_.type;
    if (writes_ > 0 && counts_writes_at_once()) attributes.size = std::max(attributes.size, attributes_.size);
    attributes_ = attributes;
    as_of_ = std::max(as_of_, asked);
    answered_ = superblock.now();
    is_stale_ = (is_stale_ && asked < changed_) || (differs && asked < delegated_since_);
    learned_ = now;
    if (!differs || !is_directory()) return;
    if (std::exchange(followed_change_, std::nullopt) == attributes.change && !has_new_rights)
        return entries.note_own_change();
    entries.note_change();
}

void Inode::follow_entries(uint64_t before, uint64_t after) {
    if (std::exchange(followed_change_, after).value_or(attributes_.change) == before)
        return entries.note_still_alone();
    entries.note_change();
}

void Inode::follow_attributes(uint64_t before, const Attributes& after) {
    const auto follow = [&](std::optional<Stamp>& stamp) {
        if (stamp && stamp->change == before && stamp->size == after.size) stamp.emplace(after);
    };
    follow(cached_pages_);
    if (written_) follow(written_->stamp);
}

void Inode::note_changed() {
    changed_ = superblock.now();
    is_stale_ = true;
}

void Inode::note_rights_changed() {
    note_changed();
    forget_rights();
    superblock.kernel().expire_attributes(*this);
    if (is_directory()) entries.note_rights_changed();
}

void Inode::invalidate() {
    note_rights_changed();
    distrust_pages();
    if (attributes_.type == FileType::regular) superblock.kernel().expire_pages(*this);
}

io::Duration Inode::trust_left() const {
    if (is_stale_ || writes_ > 0 || !was_settled(as_of_)) return {};
    return std::max(io::Duration(), learned_ + lifetime_ - superblock.loop().now());
}

void Inode::note_delegation(DelegationId delegation, const Attributes& told) {
    if (delegation <= delegation_) return;
    // Those of a request that overlapped the grant may have won, and be from before it.
    if (told.change != attributes_.change) note_changed();
    delegation_ = delegation;
    delegated_since_ = superblock.now();
    change_when_delegated_ = told.change;
    forget_rights();
}

DelegationId Inode::delegation() const {
    const bool still_holds =
        delegation_ != DelegationId::none && superblock.backend().delegation_of(*this) == delegation_;
    return still_holds ? delegation_ : DelegationId::none;
}

// A rename changes its file's time, and which file that was may be unknown.
bool Inode::has_delegated_attributes() const {
    return !is_stale_ && as_of_ > std::max(last_write_, superblock.last_rename) &&
           delegation() != DelegationId::none;
}

// A file is opened by its handle, so it may have lost a name just before it was delegated. That would have
// changed it. Linux's nfs_verifier_is_delegated() serves the same end.
bool Inode::has_delegated_names() const {
    return delegation() != DelegationId::none && std::ranges::all_of(names, [this](const Dentry& dentry) {
               return dentry.asked > delegated_since_ || dentry.target_change == change_when_delegated_;
           });
}

const KnownRights* Inode::rights_of(const rpc::Credential& credential) const {
    const auto found = std::ranges::find_if(
        rights_, [&](const auto& known) { return known.credential->identity() == credential.identity(); });
    return found != rights_.end() ? &*found : nullptr;
}

void Inode::learn_rights(KnownRights known, Moment asked) {
    if (asked < std::max(changed_, delegated_since_)) return;
    std::erase_if(
        rights_, [&](const auto& old) { return old.credential->identity() == known.credential->identity(); });
    if (rights_.size() == max_known_rights) rights_.erase(rights_.begin());
    known.learned = superblock.loop().now();
    known.expiry = known.learned + lifetime_;
    rights_.push_back(std::move(known));
}

bool Inode::revalidate_pages() {
    const Stamp stamp(attributes_);
    return std::exchange(cached_pages_, stamp) == stamp;
}

void Inode::distrust_pages() {
    cached_pages_.reset();
    drop_written();
}

void Inode::keep_written(io::ConstBytes data, Stamp after) {
    if (superblock.has_kernel() && writes_ == 0 && after.size == data.size())
        written_ = std::make_unique<WrittenFile>(superblock.cache_budget, data, after);
}

std::optional<io::ConstBytes> Inode::written_contents() const {
    if (!written_ || is_stale_ || written_->stamp != Stamp(attributes_)) return std::nullopt;
    return written_->bytes;
}

bool Inode::counts_writes_at_once() const {
    return superblock.has_kernel() || appends > 0;
}

uint64_t Inode::begin_write(uint64_t end) {
    distrust_pages();
    ++writes_;
    return std::exchange(attributes_.size, std::max(attributes_.size, counts_writes_at_once() ? end : 0));
}

void Inode::end_write(uint64_t end, uint64_t old_size, bool succeeded) {
    --writes_;
    if (succeeded) return;
    if (attributes_.size == end) attributes_.size = old_size;
    invalidate();
}

void Inode::note_write_answered() {
    last_write_ = superblock.now();
}

void Inode::note_server_change(uint64_t end) {
    note_write_answered();
    note_changed();
    drop_written();
    attributes_.size = std::max(attributes_.size, end);
}

bool Inode::was_settled(Moment asked) const {
    return asked > last_write_ && (write_back == nullptr || !write_back->holds_data());
}

uint64_t Inode::reconcile(uint64_t size, Moment asked) {
    if (was_settled(asked)) note_truncation(size);
    return std::max(size, written_end_);
}

std::vector<Place> Inode::places() const {
    constexpr size_t most_worth_trying = 4;
    std::vector<Place> known;
    for (const Dentry& dentry : names) {
        known.push_back({dentry.directory->handle, *dentry.name});
        if (known.size() == most_worth_trying) break;
    }
    if (found_at && std::ranges::count(known, *found_at) == 0) known.push_back(*found_at);
    return known;
}

io::Task<void> Inode::write_out() {
    if (!has_unwritten()) co_return {};
    co_return co_await write_back->sync();
}

bool Inode::has_unwritten() const {
    return write_back != nullptr && !write_back->is_clean();
}

void Inode::wake_lock_waiters() {
    for (LockWait& wait : lock_waits) wait.wake();
}

} // namespace nfsrdma::vfs
