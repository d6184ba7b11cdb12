// The security flavour of one client's calls, and under Kerberos each user's contexts.
//
// A context belongs to one path, since the nodes of a cluster need not share them. While a slow call holds up
// its window, the user's other calls get another context.
#pragma once

#include <list>

#include "rpc/auth/control.hpp"

namespace nfsrdma::gss {

// It starts with AUTH_NONE. stop() must end before it is destroyed, and the client outlives it.
class Auth final : public rpc::Authenticator {
public:
    Auth(rpc::Client& client, std::shared_ptr<TicketStore> tickets);
    ~Auth() { client_.authenticator = nullptr; }

    rpc::AuthFlavor flavor() const override { return flavor_; }
    void use(rpc::AuthFlavor flavor);
    const std::shared_ptr<TicketStore>& tickets() const { return tickets_; }
    Result<void> check_device_memory() const;
    // Lets the server forget the contexts, without waiting long for one that is down.
    io::Task<void> stop();

    Result<bool> prepare(rpc::Call& call, rpc::Path& path) override;
    bool knows(const rpc::Credential& user) const override;
    io::Task<void> authenticate(rpc::Caller caller, rpc::Procedure procedure) override;

private:
    struct Binding {
        Peer peer;
        rpc::AuthFlavor flavor;
        std::vector<std::shared_ptr<Context>> contexts;
        bool may_grow = true;
        uint64_t creation = 0; // the number of the one in progress

        bool is_usable() const { return std::ranges::any_of(contexts, &Context::is_usable); }
    };
    struct User {
        std::list<Binding> bindings;
        uint64_t failed_creation = 0;
        Result<void> failure;
        // Each try with it would end the connection of all users.
        SharedTicket hung_up_on;
        io::TimePoint shunned_until;
    };

    Result<Context*> context_for(const rpc::Credential& credential, const Peer& peer, uint64_t& awaited);
    void forget_idle_users();
    io::Task<void> create(User& user, Binding& binding, rpc::Identity identity);
    io::Task<std::shared_ptr<Context>> keep_trying(User& user, const Binding& binding,
                                                   const rpc::Identity& identity);
    bool has_accepted_any_since(io::TimePoint time) const;

    rpc::Client& client_;
    const std::shared_ptr<TicketStore> tickets_;
    const rpc::Credential anonymous_{rpc::AuthFlavor::none, {}};
    rpc::AuthFlavor flavor_ = rpc::AuthFlavor::none;
    std::map<uint32_t, User> users_;
    uint64_t creations_ = 0;
    bool has_ever_worked_ = false;
    io::Condition created_;
    io::Cancellation stopping_;
    io::TaskGroup creating_;
};

} // namespace nfsrdma::gss
