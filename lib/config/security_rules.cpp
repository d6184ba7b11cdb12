#include "lib/config/security_rules.hpp"

namespace nfsrdma::option_rules {
namespace {

Result<void> parse_flavors(const Value& value, rpc::AuthFlavors& flavors) {
    const auto add = [&flavors](rpc::AuthFlavor flavor) {
        return [&flavors, flavor] {
            if (std::ranges::count(flavors, flavor) == 0) flavors.push_back(flavor);
        };
    };
    using enum rpc::AuthFlavor;
    const Handler one = choice({{"none", add(none)},
                                {"null", add(none)},
                                {"sys", add(sys)},
                                {"krb5", add(krb5)},
                                {"krb5i", add(krb5i)},
                                {"krb5p", add(krb5p)}},
                               "use sys, krb5, krb5i, krb5p or none, or several between colons");
    flavors.clear();
    const std::string list = value.value_or("");
    for (const std::string_view name : text::split(list, ":")) TRY(one(std::string(text::trim(name))));
    return flavors.empty() ? one(std::nullopt) : Result<void>();
}

// A name with a type, such as KEYRING:persistent:1000, is not a path.
Handler kerberos_store(std::string& field) {
    return [&field](const Value& value) {
        const bool has_type = value && value->find(':') < value->find('/');
        return (has_type ? any_text(field, "") : file_name(field))(value);
    };
}

void add_identity_rules(Rules& rules, Options& options) {
    const auto id = [](std::optional<uint32_t>& field) {
        return parsed(text::parse_number, 0, UINT32_MAX,
                      [&field](uint64_t value) { field = static_cast<uint32_t>(value); });
    };
    gss::Settings& kerberos = options.kerberos;
    rules.insert(rules.end(),
                 {{"sec", [&options](const Value& value) { return parse_flavors(value, options.flavors); }},
                  {"keytab", kerberos_store(kerberos.keytab)},
                  {"ccache", kerberos_store(kerberos.ticket_cache)},
                  {"principal", any_text(kerberos.principal, "name a Kerberos principal")},
                  {"spn", any_text(kerberos.server_principal, "name the server's Kerberos principal")},
                  {"uid", id(options.uid)},
                  {"gid", id(options.gid)}});
}

// Each way of saying who calls rules out the flavours that would ignore it.
Result<void> settle_flavors(Options& options) {
    using enum rpc::AuthFlavor;
    const gss::Settings& kerberos = options.kerberos;
    const bool names_ids = options.uid || options.gid;
    const bool names_principal = !(kerberos.keytab + kerberos.ticket_cache + kerberos.principal).empty();
    rpc::AuthFlavors& flavors = options.flavors;
    if (flavors.empty() && names_principal) flavors = {krb5p, krb5i, krb5};
    if (flavors.empty() && names_ids) flavors = {sys};
    const bool has_kerberos = std::ranges::any_of(flavors, rpc::is_kerberos);
    const auto names_another = [&options](const rpc::Identity& own) {
        return options.uid.value_or(own.uid) != own.uid || options.gid.value_or(own.gid) != own.gid;
    };
    if (names_ids && has_kerberos && names_another(rpc::Identity::of_process()))
        return text::invalid("under Kerberos a ticket says who calls, not uid and gid; leave them out");
    if (names_principal && !has_kerberos)
        return text::invalid("keytab, ccache and principal go with sec=krb5, krb5i or krb5p");
    return {};
}

void add_tls_rules(Rules& rules, tls::Settings& tls) {
    const auto mode = [&tls](tls::Mode chosen) { return [&tls, chosen] { tls.mode = chosen; }; };
    rules.insert(rules.end(),
                 {{"xprtsec", choice({{"none", mode(tls::Mode::none)},
                                      {"tls", mode(tls::Mode::server_only)},
                                      {"mtls", mode(tls::Mode::mutual)}})},
                  {"tls_ca", file_name(tls.trust_store)},
                  {"tls_cert", file_name(tls.certificate)},
                  {"tls_key", file_name(tls.private_key)},
                  {"tls_name", any_text(tls.server_name, "name the server as its certificate does")}});
}

// TLS exists only over TCP, so to ask for the one is to ask for the other.
Result<void> settle_tls(Options& options) {
    const tls::Settings& tls = options.tls;
    const bool has_identity = !tls.certificate.empty() || !tls.private_key.empty();
    if (tls.mode == tls::Mode::mutual && tls.certificate.empty())
        return text::invalid("xprtsec=mtls needs this host's certificate; name it with tls_cert=");
    if (tls.mode != tls::Mode::mutual && has_identity)
        return text::invalid("tls_cert and tls_key go with xprtsec=mtls");
    if (tls.mode == tls::Mode::none) {
        if (tls.trust_store.empty() && tls.server_name.empty()) return {};
        return text::invalid("tls_ca and tls_name go with xprtsec=tls or xprtsec=mtls");
    }
    if (options.names_protocol && options.protocol == Protocol::rdma)
        return text::invalid("TLS works only over TCP; to encrypt over RDMA, use sec=krb5p");
    options.protocol = Protocol::tcp;
    return {};
}

} // namespace

void add_security_rules(Rules& rules, Options& options) {
    add_identity_rules(rules, options);
    add_tls_rules(rules, options.tls);
}

Result<void> settle_security(Options& options) {
    TRY(settle_flavors(options));
    return settle_tls(options);
}

} // namespace nfsrdma::option_rules
