#include "rpc/auth/ticket_store.hpp"

namespace nfsrdma::gss {
namespace {

bool has_expired(const Ticket& ticket) {
    return ticket.time_left().count() <= 0;
}

} // namespace

SharedTicket TicketStore::find(uint32_t uid) {
    const std::lock_guard lock(mutex_);
    const auto found = tickets_.find(uid);
    return found == tickets_.end() || has_expired(*found->second) ? nullptr : found->second;
}

Result<SharedTicket> TicketStore::fetch(const rpc::Identity& user) {
    TRY_ASSIGN(Ticket fetched, settings_.source ? settings_.source->fetch(user, settings_, host_)
                                                : own_.find(settings_, host_, Preference::user));
    SharedTicket ticket = std::make_shared<Ticket>(std::move(fetched));
    const std::lock_guard lock(mutex_);
    std::erase_if(tickets_, [](const auto& item) { return has_expired(*item.second); });
    tickets_[user.uid] = ticket;
    return ticket;
}

void TicketStore::forget(uint32_t uid) {
    const std::lock_guard lock(mutex_);
    tickets_.erase(uid);
}

} // namespace nfsrdma::gss
