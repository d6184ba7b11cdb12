// The Kerberos tickets of a mount's callers. Another user's are read by a process that has only that user's
// rights, since the user says where they are.
#pragma once

#include <map>
#include <mutex>

#include "fuse/credentials.hpp"
#include "rpc/auth/ticket_search.hpp"

namespace nfsrdma::fuse {

class UserTickets final : public gss::TicketSource {
public:
    explicit UserTickets(bool serves_all_users);

    // Its environment may name a ticket cache.
    void note_sender(const Sender& sender);
    // The one that was last named, for a successor and from a predecessor.
    std::string cache_of(uint32_t uid);
    void inherit_cache(uint32_t uid, const std::string& cache);
    Result<gss::Ticket> fetch(const rpc::Identity& user, const gss::Settings& settings,
                              const std::string& host) override;

private:
    struct Whereabouts {
        Sender latest;
        std::string cache; // that an earlier sender named, which may be gone while its data waits
    };

    Whereabouts whereabouts_of(uint32_t uid);

    const bool serves_all_users_;
    const rpc::UserNamespace ids_ = rpc::UserNamespace::of_process();
    gss::OwnTickets own_;
    std::mutex mutex_;
    std::map<uint32_t, Whereabouts> known_; // by the uid inside the namespace
};

// A core file would have every user's keys.
void forbid_core_files();

} // namespace nfsrdma::fuse
