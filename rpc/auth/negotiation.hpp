// Settles on a flavour that the server offers, the user allows and this process can use.
#pragma once

#include "rpc/auth/auth.hpp"

namespace nfsrdma::gss {

class Negotiation {
public:
    // Nothing in `allowed` means that all are. Tickets are tried as `caller`.
    Negotiation(Auth& auth, rpc::Environment& environment, rpc::AuthFlavors allowed, rpc::Caller caller)
        : auth_(auth), environment_(environment), allowed_(std::move(allowed)), caller_(caller) {}

    rpc::AuthFlavor flavor() const { return auth_.flavor(); }
    void return_to(rpc::AuthFlavor flavor) { auth_.use(flavor); }
    bool is_open() const { return allowed_.empty(); }
    // For a server that has not said what it wants: the user's list, or else AUTH_SYS.
    rpc::AuthFlavors unprompted() const;

    // Takes the first that will do. With none in common it fails as `refusal` does, and says what to use.
    io::Task<void> choose(rpc::AuthFlavors offered, rpc::Procedure program, Error refusal);

private:
    bool allows(rpc::AuthFlavor flavor) const;

    Auth& auth_;
    rpc::Environment& environment_;
    const rpc::AuthFlavors allowed_;
    const rpc::Caller caller_;
    std::optional<Error> kerberos_failure_; // which is the same for all three
};

} // namespace nfsrdma::gss
