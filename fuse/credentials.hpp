// The credential for each request's caller. FUSE leaves out supplementary groups, so they come from /proc, or
// else from the user database.
#pragma once

#include <array>
#include <unordered_map>

#include "fuse/processes.hpp"
#include "rpc/io/loop.hpp"

namespace nfsrdma::fuse {

// In the daemon's namespaces.
struct Sender {
    // All callers from outside its pid namespace look alike.
    bool is_anonymous() const { return thread == 0; }
    bool operator==(const Sender&) const = default;

    pid_t thread = 0;
    uint32_t uid = 0;
    uint32_t gid = 0;
};

class Credentials {
public:
    // With `fixed`, everyone is the mount's own identity.
    Credentials(const io::Loop& loop, Processes& processes, rpc::SharedCredential own, bool fixed)
        : loop_(loop), processes_(processes), own_(std::move(own)), fixed_(fixed) {}

    // Whether list_groups() should come before a credential is made for this sender.
    bool needs_listing(const Sender& sender) const;
    io::Task<void> list_groups(Sender sender);

    rpc::SharedCredential current(const Sender& sender);
    // Told of each sender for whom current() has made a credential.
    std::function<void(const Sender&)> on_sender = [](const Sender&) {};
    // Cheaper, and up to a second old. Only a thread that may choose its groups can have changed them since.
    rpc::SharedCredential recent(const Sender& sender);

private:
    struct Known {
        Sender sender;
        io::TimePoint expiry;
        rpc::SharedCredential credential;
    };
    struct Listed {
        std::vector<uint32_t> groups;
        io::TimePoint expiry;
    };

    Known& slot_of(const Sender& sender) {
        return known_[(static_cast<size_t>(sender.thread) + sender.uid) % known_.size()];
    }
    rpc::Identity identity_of(const Sender& sender);

    const io::Loop& loop_;
    Processes& processes_;
    rpc::SharedCredential own_;
    bool fixed_;
    std::array<Known, 64> known_;
    std::unordered_map<uint32_t, Listed> listed_; // by the sender's uid
};

} // namespace nfsrdma::fuse
