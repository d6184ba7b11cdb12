#include "lib/nfs4/security.hpp"

#include <fmt/core.h>

#include "lib/config/text.hpp"
#include "lib/nfs4/operations.hpp"
#include "lib/nfs4/security_wire.hpp"

namespace nfsrdma::nfs4 {
namespace {

using rpc::AuthFlavor;

// The order in which Linux's client tries an NFSv4.0 server's top.
constexpr std::array strongest_first{AuthFlavor::krb5p, AuthFlavor::krb5i, AuthFlavor::krb5, AuthFlavor::sys,
                                     AuthFlavor::none};

} // namespace

io::Task<void> choose_flavor(gss::Negotiation& security, rpc::AuthFlavors offered) {
    return security.choose(std::move(offered), {program, version}, error_of(Status::wrong_security));
}

Error shut_in(const Foothold& foothold) {
    const std::string flavors = rpc::names_of(foothold.offered);
    return {Layer::nfs, EPERM,
            fmt::format("'{}' needs sec={}, which the export above it refuses; allow that there too",
                        foothold.path, flavors),
            static_cast<uint32_t>(Status::wrong_security)};
}

io::Task<Foothold> Operations::read_security(Caller caller, const Place& place) {
    Op<PutFh> put(place.directory);
    Op<SecInfo> ask(Name{place.name});
    Compound compound("SECINFO", caller, put, ask);
    CO_TRY(co_await session_.run(compound));
    // Linux's server has no other status for an export that demands TLS.
    if (std::ranges::count(ask.result.flavors(), client_.flavor()) > 0) {
        co_return Error(Layer::nfs, EPERM,
                        "the export allows this security flavour, but not on this connection",
                        static_cast<uint32_t>(Status::wrong_security))
            .with_remedy(
                "it may demand TLS, or a client certificate too: use xprtsec=tls, or xprtsec=mtls with "
                "tls_cert=");
    }
    co_return Foothold{top_,       session_.lease,       {place.directory, top_.attributes},
                       place.name, ask.result.flavors(), caller.credential};
}

// NFSv4.0 cannot ask about the top, so the first name below it stands in.
io::Task<rpc::AuthFlavors> Operations::flavors_of_top(Caller caller, const std::string& path) {
    const std::vector<std::string_view> names = text::split(path, "/");
    if (!session_.has_slots() && names.empty()) co_return rpc::AuthFlavors();
    Op<PutRootFh> put;
    Op<SecInfoNoName> of_top;
    Op<SecInfo> of_name(Name{names.empty() ? "" : std::string(names.front())});
    Compound compound(session_.has_slots() ? "SECINFO_NO_NAME" : "SECINFO", caller, put);
    compound.add(session_.has_slots() ? static_cast<Step&>(of_top) : of_name);
    const Result<void> asked = co_await session_.run(compound);
    if (!asked && asked.error().layer() != Layer::nfs) co_return asked.error();
    if (session_.has_slots()) co_return of_top.result.flavors();
    const rpc::AuthFlavors offered = of_name.result.flavors();
    rpc::AuthFlavors sorted;
    std::ranges::copy_if(strongest_first, std::back_inserter(sorted),
                         [&](AuthFlavor flavor) { return std::ranges::count(offered, flavor) > 0; });
    co_return sorted;
}

// As in Linux's client, the top's own preference counts only if the user has none. A server that will not
// say, or says wrongly, is offered one flavour after another.
io::Task<void> Operations::negotiate_top(Caller caller, const std::string& path, gss::Negotiation& security) {
    if (security.is_open()) {
        CO_ASSIGN(const rpc::AuthFlavors offered, co_await flavors_of_top(caller, path));
        // The way down shows whether the export needs what cannot be had.
        if (!offered.empty()) (void)co_await choose_flavor(security, offered);
    }
    rpc::AuthFlavors untried(strongest_first.begin(), strongest_first.end());
    for (;;) {
        const Result<void> learned = co_await learn_top(caller);
        if (status_of(learned) != Status::wrong_security) co_return learned;
        CO_ASSIGN(rpc::AuthFlavors offered, co_await flavors_of_top(caller, path));
        std::erase(untried, security.flavor());
        std::erase_if(offered, [&](AuthFlavor flavor) { return std::ranges::count(untried, flavor) == 0; });
        if (offered.empty()) offered = untried;
        const Result<void> chosen = co_await choose_flavor(security, offered);
        if (!chosen) co_return chosen.error().prefixed("at the server's NFSv4 root");
    }
}

io::Task<Foothold> Operations::negotiate_at(Caller caller, const Place& place, gss::Negotiation& security) {
    const Result<Foothold> told = co_await read_security(caller, place);
    if (!told && told.error().layer() == Layer::nfs && !is_junction(told.error()))
        co_return error_of(Status::wrong_security);
    CO_TRY(told);
    CO_TRY(co_await choose_flavor(security, told->offered));
    co_return told;
}

} // namespace nfsrdma::nfs4
