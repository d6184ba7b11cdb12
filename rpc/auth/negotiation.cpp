#include "rpc/auth/negotiation.hpp"

#include <fmt/core.h>

#include "rpc/auth/ticket_search.hpp"

namespace nfsrdma::gss {

using rpc::AuthFlavor;

rpc::AuthFlavors Negotiation::unprompted() const {
    return allowed_.empty() ? rpc::AuthFlavors{AuthFlavor::sys} : allowed_;
}

bool Negotiation::allows(AuthFlavor flavor) const {
    if (!allowed_.empty()) return std::ranges::count(allowed_, flavor) > 0;
    return flavor == AuthFlavor::none || flavor == AuthFlavor::sys || rpc::is_kerberos(flavor);
}

io::Task<void> Negotiation::choose(rpc::AuthFlavors offered, rpc::Procedure program, Error refusal) {
    const AuthFlavor before = auth_.flavor();
    std::optional<AuthFlavor> passed_over;
    for (const AuthFlavor flavor : offered) {
        if (!allows(flavor)) continue;
        if (rpc::is_kerberos(flavor) && kerberos_failure_) {
            passed_over = passed_over.value_or(flavor);
            continue;
        }
        auth_.use(flavor);
        const Result<void> ready = co_await auth_.authenticate(caller_, program);
        if (!ready) auth_.use(before);
        if (rpc::lacks_ticket(ready)) {
            kerberos_failure_ = ready.error();
            passed_over = flavor;
            continue;
        }
        // Most hosts have no Kerberos, and were not asked to use it.
        if (ready && passed_over && (!allowed_.empty() || !is_absence(*kerberos_failure_))) {
            environment_.warn(fmt::format("using sec={} and not sec={}: {}", rpc::names_of({flavor}),
                                          rpc::names_of({*passed_over}), kerberos_failure_->message()));
        }
        co_return ready;
    }
    if (passed_over) co_return kerberos_failure_->prefixed("cannot use sec=" + rpc::names_of({*passed_over}));
    const std::string message = allowed_.empty() || offered.empty()
                                    ? "the export allows no security flavour that this client has"
                                    : fmt::format("the export does not allow sec={}; use sec={}",
                                                  rpc::names_of(allowed_), rpc::names_of(offered));
    co_return Error(refusal.layer(), refusal.code(), message, refusal.status());
}

} // namespace nfsrdma::gss
