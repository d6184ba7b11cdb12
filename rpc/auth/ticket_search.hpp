// Gets a ticket for a server, from what this process may read. All of it blocks on files, DNS and the KDC.
#pragma once

#include <atomic>

#include "rpc/auth/ticket.hpp"

namespace nfsrdma::gss {

enum class Preference : uint8_t { user, machine };

// This process's own, for any thread.
class OwnTickets {
public:
    // From what `settings` name. If they name nothing, from the default cache, the default client keytab or
    // the machine's keytab.
    Result<Ticket> find(const Settings& settings, const std::string& host, Preference preference);

private:
    std::atomic<bool> has_found_users_ = false;
};

// From the first of these caches that yields one, or the default client keytab. An empty name is the default
// cache, and a file counts only if it is this user's.
Result<Ticket> find_users_ticket(const std::vector<std::string>& caches, const Settings& settings,
                                 const std::string& host);

// Whether there was no Kerberos identity at all, as opposed to one that failed.
bool is_absence(const Error& error);

} // namespace nfsrdma::gss
