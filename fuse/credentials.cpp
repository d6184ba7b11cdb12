#include "fuse/credentials.hpp"

namespace nfsrdma::fuse {
namespace {

constexpr std::chrono::seconds listing_lifetime{10};
constexpr size_t many_users = 4096;

} // namespace

bool Credentials::needs_listing(const Sender& sender) const {
    if (fixed_ || (!sender.is_anonymous() && processes_.user_namespace.groups.is_whole())) return false;
    const auto found = listed_.find(sender.uid);
    return found == listed_.end() || found->second.expiry < loop_.recently();
}

io::Task<void> Credentials::list_groups(Sender sender) {
    // Others go on with the old list meanwhile.
    if (const auto old = listed_.find(sender.uid); old != listed_.end())
        old->second.expiry = loop_.now() + listing_lifetime;
    const uint32_t uid = processes_.user_namespace.users.outside(sender.uid);
    CO_ASSIGN(std::vector<uint32_t> groups, co_await processes_.listed_groups(uid));
    const io::TimePoint now = loop_.now();
    if (listed_.size() >= many_users)
        std::erase_if(listed_, [now](const auto& item) { return item.second.expiry < now; });
    listed_[sender.uid] = {std::move(groups), now + listing_lifetime};
    co_return {};
}

rpc::Identity Credentials::identity_of(const Sender& sender) {
    const rpc::UserNamespace& ids = processes_.user_namespace;
    const rpc::Identity shown{sender.uid, sender.gid, processes_.groups_of(sender.thread)};
    rpc::Identity identity = ids.outside(shown);
    const auto listed = listed_.find(sender.uid);
    if (listed != listed_.end() && (sender.is_anonymous() || ids.hides_any(shown.groups)))
        identity.add_groups(listed->second.groups);
    return identity;
}

rpc::SharedCredential Credentials::current(const Sender& sender) {
    if (fixed_) return own_;
    Known& known = slot_of(sender);
    rpc::Identity identity = identity_of(sender);
    if (!known.credential || known.credential->identity() != identity)
        known.credential = std::make_shared<rpc::Credential>(own_->flavor(), std::move(identity));
    if (std::exchange(known.sender, sender) != sender) on_sender(sender);
    known.expiry = loop_.recently() + std::chrono::seconds(1);
    return known.credential;
}

rpc::SharedCredential Credentials::recent(const Sender& sender) {
    const Known& known = slot_of(sender);
    return known.sender == sender && loop_.recently() < known.expiry ? known.credential : current(sender);
}

} // namespace nfsrdma::fuse
