// A process that becomes one user, gets that user's ticket for a server, and ends. It is this program again,
// since a fork of a daemon with threads cannot safely use Kerberos.
#pragma once

#include <span>

#include "rpc/auth/ticket.hpp"

namespace nfsrdma::fuse {

struct TicketRequest {
    uint32_t uid = 0;
    uint32_t gid = 0;
    std::string host;
    std::string server_principal;
    std::string cache; // to try before the usual places
};

// It blocks, for a minute at most.
Result<gss::Ticket> ask_ticket_helper(const TicketRequest& request);

bool is_ticket_helper(std::span<char*> arguments);
// Gives the exit status.
int run_ticket_helper(std::span<char*> arguments);

} // namespace nfsrdma::fuse
