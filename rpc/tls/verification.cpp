#include "rpc/tls/verification.hpp"

#include <arpa/inet.h>
#include <fmt/core.h>
#include <openssl/x509v3.h>

#include <array>

#include "lib/base/printable.hpp"
#include "rpc/io/address.hpp"

namespace nfsrdma::tls {
namespace {

constexpr std::string_view rpc_server_purpose = "1.3.6.1.5.5.7.3.34"; // id-kp-rpcTLSServer
constexpr int most_names_shown = 4;
constexpr size_t longest_name_shown = 80;

// No certificate names an address's zone, or the root of the DNS.
std::string as_certified(const std::string& host) {
    if (const auto address = io::Address::parse(host.substr(0, host.find('%')))) return address->host();
    return host.ends_with('.') ? host.substr(0, host.size() - 1) : host;
}

// OpenSSL knows only the web's purposes.
bool is_for_rpc_servers(X509* certificate, bool is_leaf) {
    if (is_leaf && (X509_get_key_usage(certificate) & KU_DIGITAL_SIGNATURE) == 0) return false;
    const Owned<EXTENDED_KEY_USAGE, EXTENDED_KEY_USAGE_free> purposes(
        static_cast<EXTENDED_KEY_USAGE*>(X509_get_ext_d2i(certificate, NID_ext_key_usage, nullptr, nullptr)));
    for (int index = 0; index < sk_ASN1_OBJECT_num(purposes.get()); ++index) {
        std::array<char, 32> dotted{};
        OBJ_obj2txt(dotted.data(), dotted.size(), sk_ASN1_OBJECT_value(purposes.get(), index), 1);
        if (dotted.data() == rpc_server_purpose) return true;
    }
    return false;
}

std::string shown(const GENERAL_NAME& name) {
    if (name.type != GEN_DNS && name.type != GEN_IPADD) return "";
    const ASN1_STRING* value = name.type == GEN_DNS ? name.d.dNSName : name.d.iPAddress;
    const std::string_view bytes(reinterpret_cast<const char*>(ASN1_STRING_get0_data(value)),
                                 static_cast<size_t>(ASN1_STRING_length(value)));
    if (name.type == GEN_DNS) return base::printable(bytes.substr(0, longest_name_shown));
    if (bytes.size() != sizeof(in_addr) && bytes.size() != sizeof(in6_addr)) return "";
    std::array<char, INET6_ADDRSTRLEN> text{};
    return inet_ntop(bytes.size() == sizeof(in_addr) ? AF_INET : AF_INET6, bytes.data(), text.data(),
                     text.size());
}

std::string names_in(X509* certificate) {
    const Owned<GENERAL_NAMES, GENERAL_NAMES_free> names(
        static_cast<GENERAL_NAMES*>(X509_get_ext_d2i(certificate, NID_subject_alt_name, nullptr, nullptr)));
    std::string list;
    for (int index = 0; index < std::min(sk_GENERAL_NAME_num(names.get()), most_names_shown); ++index) {
        const std::string name = shown(*sk_GENERAL_NAME_value(names.get(), index));
        list += (list.empty() || name.empty() ? "" : ", ") + name;
    }
    return list;
}

} // namespace

Verifier::Verifier(const Settings& settings)
    : name_(as_certified(settings.server_name)), trust_store_(settings.trust_store) {}

Result<void> Verifier::attach(SSL* connection) {
    SSL_set_app_data(connection, this);
    SSL_set_verify(connection, SSL_VERIFY_PEER, on_step);
    X509_VERIFY_PARAM* demands = SSL_get0_param(connection);
    X509_VERIFY_PARAM_set_hostflags(demands,
                                    X509_CHECK_FLAG_NO_WILDCARDS | X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
    // An address is not sent as the server's name (RFC 6066, section 3).
    if (X509_VERIFY_PARAM_set1_ip_asc(demands, name_.c_str()) == 1) return {};
    // OpenSSL takes no name for any name, and a leading dot for any name in that domain.
    if (!name_.empty() && !name_.starts_with('.') &&
        X509_VERIFY_PARAM_set1_host(demands, name_.data(), name_.size()) == 1 &&
        SSL_set_tlsext_host_name(connection, name_.c_str()) == 1)
        return {};
    return Error(Layer::transport, EINVAL, fmt::format("no TLS certificate can be for '{}'", name_))
        .with_remedy("give the server's name with tls_name=");
}

int Verifier::on_step(int is_sound, X509_STORE_CTX* chain) noexcept try {
    if (is_sound == 1) return 1;
    const int fault = X509_STORE_CTX_get_error(chain);
    X509* certificate = X509_STORE_CTX_get_current_cert(chain);
    // For an anchor that is no root, OpenSSL would check its issuer's list with the anchor's own key.
    const bool is_below_root =
        X509_STORE_CTX_get_error_depth(chain) + 1 == sk_X509_num(X509_STORE_CTX_get0_chain(chain)) &&
        (X509_get_extension_flags(certificate) & EXFLAG_SS) == 0;
    // Revocation is checked for those issuers whose lists are in the trust store.
    if (fault == X509_V_ERR_UNABLE_TO_GET_CRL ||
        (is_below_root &&
         (fault == X509_V_ERR_CRL_SIGNATURE_FAILURE || fault == X509_V_ERR_KEYUSAGE_NO_CRL_SIGN)) ||
        (fault == X509_V_ERR_INVALID_PURPOSE &&
         is_for_rpc_servers(certificate, X509_STORE_CTX_get_error_depth(chain) == 0))) {
        X509_STORE_CTX_set_error(chain, X509_V_OK);
        return 1;
    }
    auto* connection =
        static_cast<SSL*>(X509_STORE_CTX_get_ex_data(chain, SSL_get_ex_data_X509_STORE_CTX_idx()));
    auto* self = static_cast<Verifier*>(SSL_get_app_data(connection));
    self->refusal_ = self->explain(fault, certificate);
    return 0;
} catch (const std::bad_alloc&) {
    return 0;
}

Error Verifier::explain(int fault, X509* certificate) const {
    const auto refusal = [](const std::string& cause, const std::string& remedy) {
        return Error(Layer::transport, EACCES, "the server's TLS certificate " + cause).with_remedy(remedy);
    };
    const std::string reason = X509_verify_cert_error_string(fault);
    switch (fault) {
    case X509_V_ERR_HOSTNAME_MISMATCH:
    case X509_V_ERR_IP_ADDRESS_MISMATCH: {
        const std::string names = names_in(certificate);
        if (names.empty())
            return refusal("has no subjectAltName", "issue one that names " + name_ + " there");
        return refusal(fmt::format("is for {}, not {}", names, name_),
                       names.find('*') != std::string::npos
                           ? "RFC 9289 forbids wildcards, so issue one with the full name"
                           : "mount the server by that name, or give it with tls_name=");
    }
    case X509_V_ERR_CERT_HAS_EXPIRED:
        return refusal("has expired", "renew it or its issuer's, and check this host's clock");
    case X509_V_ERR_CERT_NOT_YET_VALID: return refusal("is not yet valid", "check this host's clock");
    case X509_V_ERR_CERT_REVOKED: return refusal("has been revoked", "give the server a new one");
    case X509_V_ERR_CRL_HAS_EXPIRED:
    case X509_V_ERR_CRL_NOT_YET_VALID:
        return refusal("cannot be checked: " + reason, "put a current revocation list in the trust store");
    case X509_V_ERR_INVALID_PURPOSE:
        return refusal("is not meant for a server", "issue one for serverAuth or id-kp-rpcTLSServer");
    case X509_V_ERR_EE_KEY_TOO_SMALL:
    case X509_V_ERR_CA_KEY_TOO_SMALL:
    case X509_V_ERR_CA_MD_TOO_WEAK: return refusal("is too weak: " + reason, "issue a stronger one");
    default:
        return refusal(fmt::format("is not trusted by {}: {}",
                                   trust_store_.empty() ? "the system's store" : trust_store_, reason),
                       "name its issuer's certificate with tls_ca=");
    }
}

} // namespace nfsrdma::tls
