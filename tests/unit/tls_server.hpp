// Certificates made on the spot, and OpenSSL's server with no socket.
#pragma once

#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <span>
#include <stdexcept>
#include <vector>

#include "rpc/tls/library.hpp"

namespace nfsrdma::test {

inline void require_of_openssl(bool holds) {
    if (!holds) throw std::runtime_error("OpenSSL failed: " + tls::last_reason());
}

inline std::string printed_by(const auto& print) {
    const tls::Owned<BIO, BIO_free> sink(BIO_new(BIO_s_mem()));
    require_of_openssl(print(sink.get()) == 1);
    char* text = nullptr;
    const auto size = static_cast<size_t>(BIO_get_mem_data(sink.get(), &text));
    return {text, size};
}

struct Certificate {
    static constexpr long day = 86400;

    // Extensions are written as in openssl.cnf.
    struct Request {
        std::string subject = "server.test";
        std::string names = "DNS:server.test";
        std::string purposes;
        bool is_authority = false;
        long first_day = -1;
        long last_day = 1;
    };

    // With no issuer, it signs itself.
    Certificate(const Request& request, const Certificate* issuer) {
        static long serial = 0;
        if (issuer == nullptr) issuer = this;
        X509* own = body.get();
        X509_set_version(own, X509_VERSION_3);
        ASN1_INTEGER_set(X509_get_serialNumber(own), ++serial);
        X509_gmtime_adj(X509_getm_notBefore(own), request.first_day * day);
        X509_gmtime_adj(X509_getm_notAfter(own), request.last_day * day);
        X509_NAME_add_entry_by_txt(X509_get_subject_name(own), "CN", MBSTRING_ASC,
                                   reinterpret_cast<const unsigned char*>(request.subject.c_str()), -1, -1,
                                   0);
        X509_set_issuer_name(own, X509_get_subject_name(issuer->body.get()));
        X509_set_pubkey(own, key.get());
        extend(NID_basic_constraints, request.is_authority ? "CA:TRUE" : "CA:FALSE");
        extend(NID_subject_alt_name, request.names);
        extend(NID_ext_key_usage, request.purposes);
        require_of_openssl(X509_sign(own, issuer->key.get(), EVP_sha256()) > 0);
    }
    static Certificate authority(const std::string& name, const Certificate* issuer = nullptr) {
        return {{.subject = name, .names = "", .is_authority = true}, issuer};
    }

    std::string pem() const {
        return printed_by([&](BIO* sink) { return PEM_write_bio_X509(sink, body.get()); });
    }
    std::string key_pem(std::string passphrase = "") const {
        return printed_by([&](BIO* sink) {
            return PEM_write_bio_PrivateKey(sink, key.get(), passphrase.empty() ? nullptr : EVP_aes_128_cbc(),
                                            nullptr, 0, nullptr, passphrase.data());
        });
    }
    std::string list_revoking(const Certificate& revoked, bool is_delta = false) const {
        const tls::Owned<X509_CRL, X509_CRL_free> list(X509_CRL_new());
        X509_REVOKED* entry = X509_REVOKED_new();
        X509_REVOKED_set_serialNumber(entry, X509_get_serialNumber(revoked.body.get()));
        X509_REVOKED_set_revocationDate(entry, X509_getm_notBefore(body.get()));
        X509_CRL_add0_revoked(list.get(), entry);
        X509_CRL_set_issuer_name(list.get(), X509_get_subject_name(body.get()));
        X509_CRL_set1_lastUpdate(list.get(), X509_get0_notBefore(body.get()));
        if (is_delta)
            X509_CRL_add1_ext_i2d(list.get(), NID_delta_crl, X509_get_serialNumber(body.get()), 1, 0);
        require_of_openssl(X509_CRL_sign(list.get(), key.get(), EVP_sha256()) > 0);
        return printed_by([&](BIO* sink) { return PEM_write_bio_X509_CRL(sink, list.get()); });
    }

    tls::Owned<EVP_PKEY, EVP_PKEY_free> key{EVP_EC_gen("P-256")};
    tls::Owned<X509, X509_free> body{X509_new()};

private:
    void extend(int kind, const std::string& value) {
        if (value.empty()) return;
        const tls::Owned<X509_EXTENSION, X509_EXTENSION_free> extension(
            X509V3_EXT_conf_nid(nullptr, nullptr, kind, value.c_str()));
        require_of_openssl(extension && X509_add_ext(body.get(), extension.get(), -1) == 1);
    }
};

class TlsServer : io::NonMovable {
public:
    using Blob = std::vector<std::byte>;

    explicit TlsServer(const Certificate& certificate) {
        present(certificate);
        SSL_CTX_set_alpn_select_cb(context(), choose_protocol, this);
    }

    // These apply from the next accept().
    SSL_CTX* context() const { return context_.get(); }
    void present(const Certificate& certificate) const {
        require_of_openssl(SSL_CTX_use_cert_and_key(context(), certificate.body.get(), certificate.key.get(),
                                                    nullptr, 1) == 1);
    }
    void demand_certificate_from(const Certificate& authority) const {
        X509_STORE_add_cert(SSL_CTX_get_cert_store(context()), authority.body.get());
        SSL_CTX_set_verify(context(), SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
    }

    void accept() {
        connection_.reset(SSL_new(context()));
        SSL_set_bio(connection(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
        SSL_set_accept_state(connection());
        plain.clear();
    }
    SSL* connection() const { return connection_.get(); }

    // Takes what came from the wire, and adds what it held to `plain`.
    void take(std::span<const std::byte> bytes) {
        const tls::ErrorScope errors;
        BIO_write(SSL_get_rbio(connection()), bytes.data(), static_cast<int>(bytes.size()));
        Blob record(SSL3_RT_MAX_PLAIN_LENGTH);
        for (size_t count = 0; SSL_read_ex(connection(), record.data(), record.size(), &count) == 1;)
            plain.insert(plain.end(), record.data(), record.data() + count);
    }
    // What should go on the wire: all that is pending, and then these bytes, encrypted.
    Blob give(std::span<const std::byte> bytes = {}) const {
        if (!bytes.empty())
            require_of_openssl(SSL_write(connection(), bytes.data(), static_cast<int>(bytes.size())) > 0);
        Blob wire(BIO_ctrl_pending(SSL_get_wbio(connection())));
        BIO_read(SSL_get_wbio(connection()), wire.data(), static_cast<int>(wire.size()));
        return wire;
    }

    Blob plain;
    std::string protocol = "sunrpc"; // empty: none is chosen
    std::string protocols_offered;

private:
    static int choose_protocol(SSL* /*connection*/, const unsigned char** chosen, unsigned char* size,
                               const unsigned char* offered, unsigned offered_size, void* bound) {
        auto& self = *static_cast<TlsServer*>(bound);
        self.protocols_offered.assign(offered, offered + offered_size);
        *chosen = reinterpret_cast<const unsigned char*>(self.protocol.data());
        *size = static_cast<unsigned char>(self.protocol.size());
        return self.protocol.empty() ? SSL_TLSEXT_ERR_NOACK : SSL_TLSEXT_ERR_OK;
    }

    tls::Owned<SSL_CTX, SSL_CTX_free> context_{SSL_CTX_new(TLS_server_method())};
    tls::Owned<SSL, SSL_free> connection_;
};

} // namespace nfsrdma::test
