#include "fuse/credentials.hpp"

namespace nfsrdma::fuse {

rpc::SharedCredential Credentials::current(const Sender& sender) {
    if (fixed_) return own_;
    Known& known = slot_of(sender);
    rpc::Identity identity{sender.uid, sender.gid, known.groups.of(sender.thread)};
    if (!known.credential || known.credential->identity() != identity)
        known.credential = std::make_shared<rpc::Credential>(own_->flavor(), std::move(identity));
    known.sender = sender;
    known.expiry = loop_.recently() + std::chrono::seconds(1);
    return known.credential;
}

rpc::SharedCredential Credentials::recent(const Sender& sender) {
    const Known& known = slot_of(sender);
    return known.sender == sender && loop_.recently() < known.expiry ? known.credential : current(sender);
}

} // namespace nfsrdma::fuse
