#include "fuse/stale_retries.hpp"

namespace nfsrdma::fuse {
namespace {

constexpr std::chrono::seconds lifetime_for_open{10};
// Nothing shows when the retry of any other call is over.
constexpr std::chrono::seconds lifetime_for_others{1};
constexpr std::chrono::milliseconds expiry_interval{250};

} // namespace

StaleRetries::StaleRetries(vfs::Superblock& superblock)
    : superblock_(superblock),
      loop_(superblock.loop()),
      timer_(loop_, io::Callback::to<&StaleRetries::expire>(this)) {}

void StaleRetries::record(pid_t thread, Retry& retry) const {
    if (superblock_.environment.ledger == nullptr) return;
    stored::Retry kept{thread, {}, retry.may_be_open, retry.was_looked_up};
    if (const InodeRef inode = retry.inode.lock()) kept.file = {inode->handle};
    retry.record.store(*superblock_.environment.ledger, kept);
}

void StaleRetries::reach(pid_t thread, Retry& retry, const InodeRef& inode) const {
    retry.inode = inode;
    retry.was_looked_up = true;
    retry.hold = inode->is_directory() ? nullptr : std::make_unique<vfs::SillyRenames::Hold>(*inode);
    record(thread, retry);
}

StaleRetries::Retry& StaleRetries::add(pid_t thread, const InodeRef& inode, bool may_be_open) {
    const io::TimePoint expiry = loop_.now() + (may_be_open ? lifetime_for_open : lifetime_for_others);
    Retry& retry = retries_.emplace(thread, Retry{expiry, inode, may_be_open})->second;
    record(thread, retry);
    if (!timer_.running()) timer_.start_after(expiry_interval);
    return retry;
}

void StaleRetries::begin(const Sender& sender, const InodeRef& inode, bool may_be_open) {
    end(sender);
    add(sender.thread, inode, may_be_open);
}

void StaleRetries::inherit(const stored::Retry& kept) {
    const InodeRef inode = kept.file ? superblock_.find_inode(kept.file->value) : nullptr;
    Retry& retry = add(kept.thread, inode, kept.may_be_open);
    if (inode && kept.was_looked_up) reach(kept.thread, retry, inode);
}

void StaleRetries::note_found(const Sender& sender, const InodeRef& former, const InodeRef& inode) {
    if (sender.is_anonymous()) return note_found_by_anyone(former, inode);
    const auto found = retries_.find(sender.thread);
    if (found != retries_.end()) reach(sender.thread, found->second, inode);
}

// All who were sent back from the name's former file will find this one, and each lookup lets one of them
// through. It may be a bystander's, so that holds only briefly.
void StaleRetries::note_found_by_anyone(const InodeRef& former, const InodeRef& inode) {
    bool is_taken = false;
    for (auto [item, end] = retries_.equal_range(0); item != end; ++item) {
        Retry& retry = item->second;
        const InodeRef reached = retry.inode.lock();
        if (retry.was_looked_up || !retry.may_be_open || !reached || (reached != former && reached != inode))
            continue;
        retry.inode = inode;
        record(0, retry);
        if (std::exchange(is_taken, true)) continue;
        reach(0, retry, inode);
        retry.expiry = loop_.now() + lifetime_for_others;
    }
}

std::optional<StaleRetries::Retry> StaleRetries::arrive(const Sender& sender, const Inode& inode) {
    // A file with no name is opened by its handle or through /proc, with no lookup.
    const auto has_arrived = [&](const auto& item) {
        return item.second.inode.lock().get() == &inode &&
               (!sender.is_anonymous() || item.second.was_looked_up || inode.names.empty());
    };
    const auto [first, last] = retries_.equal_range(sender.thread);
    const auto found = std::find_if(first, last, has_arrived);
    if (found != last) return std::move(retries_.extract(found).mapped());
    end(sender);
    return std::nullopt;
}

void StaleRetries::end(const Sender& sender) {
    if (!sender.is_anonymous()) retries_.erase(sender.thread);
}

void StaleRetries::let_go_of_files() {
    for (auto& [thread, retry] : retries_) retry.hold.reset();
}

void StaleRetries::expire() {
    std::erase_if(retries_, [now = loop_.now()](const auto& item) { return item.second.expiry <= now; });
    if (!retries_.empty()) timer_.start_after(expiry_interval);
}

} // namespace nfsrdma::fuse
