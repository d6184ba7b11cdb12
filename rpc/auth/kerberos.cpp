#include "rpc/auth/kerberos.hpp"

namespace nfsrdma::gss {
namespace {

int errno_for(krb5_error_code code) {
    if (code == KRB5KRB_AP_ERR_TKT_EXPIRED) return EKEYEXPIRED;
    return code == KRB5_KDC_UNREACH ? EHOSTUNREACH : EACCES;
}

} // namespace

const char* remedy_for(krb5_error_code code) {
    switch (code) {
    case KRB5KRB_AP_ERR_TKT_EXPIRED: return "run kinit";
    case KRB5KRB_AP_ERR_SKEW:
    case KRB5KRB_AP_ERR_TKT_NYV:
    case KRB5_KDCREP_SKEW: return "set the clocks of this host, the server and the KDC by NTP";
    case KRB5KDC_ERR_S_PRINCIPAL_UNKNOWN:
        return "name the server as its principal nfs/HOST does, or give that principal with spn=";
    case KRB5KRB_AP_WRONG_PRINC:
    case KRB5KRB_AP_ERR_NOT_US:
    case KRB5KRB_AP_ERR_NOKEY:
    case KRB5KRB_AP_ERR_BADKEYVER:
    case KRB5KRB_AP_ERR_BAD_INTEGRITY:
    case KRB5_KT_NOTFOUND:
    case KRB5KDC_ERR_PREAUTH_FAILED:
    case KRB5KDC_ERR_C_PRINCIPAL_UNKNOWN:
        return "check with klist -k and kvno that the keytab has that principal's current key";
    case KRB5_KDC_UNREACH:
    case KRB5_REALM_UNKNOWN:
    case KRB5_REALM_CANT_RESOLVE: return "check that the KDC is up, and that krb5.conf names it";
    default: return nullptr;
    }
}

Result<std::unique_ptr<Kerberos>> Kerberos::start() {
    krb5_context context = nullptr;
    if (const krb5_error_code code = krb5_init_context(&context); code != 0)
        return Kerberos(nullptr).error_of(code).prefixed("cannot read Kerberos's configuration");
    return std::unique_ptr<Kerberos>(new Kerberos(context));
}

Error Kerberos::error_of(krb5_error_code code) const {
    const char* text = krb5_get_error_message(context_, code);
    const Error error = rpc::ticket_error(errno_for(code), text);
    krb5_free_error_message(context_, text);
    return remedy_for(code) != nullptr ? error.with_remedy(remedy_for(code)) : error;
}

Result<Kerberos::Owned<krb5_principal>> Kerberos::parse(const std::string& name) const {
    auto principal = create<krb5_principal>(krb5_free_principal, krb5_parse_name, name.c_str());
    if (!principal) return principal.error().prefixed("bad Kerberos principal '" + name + "'");
    return principal;
}

std::string Kerberos::name_of(krb5_const_principal principal) const {
    const auto name = create<char*>(krb5_free_unparsed_name, krb5_unparse_name, principal);
    return name ? name->get() : "";
}

Error Kerberos::expiry_of(krb5_const_principal client) const {
    return rpc::ticket_error(EKEYEXPIRED, "the Kerberos ticket of " + name_of(client) + " has expired")
        .with_remedy("run kinit");
}

Result<Kerberos::Owned<krb5_ccache>> Kerberos::scratch_cache(krb5_principal client) const {
    TRY_ASSIGN(auto cache, create<krb5_ccache>(krb5_cc_destroy, krb5_cc_new_unique, "MEMORY", nullptr));
    TRY(call(krb5_cc_initialize, cache.get(), client));
    return cache;
}

} // namespace nfsrdma::gss
