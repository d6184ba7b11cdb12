// The tickets for one server, which all of a client's threads share. With them a context can be made again
// without the KDC.
#pragma once

#include <map>
#include <mutex>

#include "rpc/auth/ticket_search.hpp"

namespace nfsrdma::gss {

using SharedTicket = std::shared_ptr<const Ticket>;

class TicketStore : io::NonMovable {
public:
    TicketStore(Settings settings, std::string host)
        : settings_(std::move(settings)), host_(std::move(host)) {}

    // Null unless one is at hand, and has not expired.
    SharedTicket find(uint32_t uid);
    // It blocks.
    Result<SharedTicket> fetch(const rpc::Identity& user);
    void forget(uint32_t uid);

private:
    const Settings settings_;
    const std::string host_;
    OwnTickets own_;
    std::mutex mutex_;
    std::map<uint32_t, SharedTicket> tickets_;
};

} // namespace nfsrdma::gss
