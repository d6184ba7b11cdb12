#include "rpc/tls/credentials.hpp"

#include <fmt/core.h>
#include <fnmatch.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>

#include <algorithm>
#include <filesystem>
#include <set>

namespace nfsrdma::tls {
namespace {

// 112 bits, and so RSA keys of 2048 (RFC 7525, section 4.3).
constexpr int least_security_level = 2;

using Reader = Owned<BIO, BIO_free>;
using Certificate = Owned<X509, X509_free>;

Error unusable(const char* what, const std::string& name, const std::string& why, const std::string& remedy) {
    return Error(Layer::transport, ENOKEY, fmt::format("cannot use the TLS {} {}: {}", what, name, why))
        .with_remedy(remedy);
}

// OpenSSL would let a delta list take the place of its base, and would pass over the other two kinds.
bool is_complete(const X509_CRL* list) {
    const Owned<ISSUING_DIST_POINT, ISSUING_DIST_POINT_free> scope(static_cast<ISSUING_DIST_POINT*>(
        X509_CRL_get_ext_d2i(list, NID_issuing_distribution_point, nullptr, nullptr)));
    return X509_CRL_get_ext_by_NID(list, NID_delta_crl, -1) < 0 &&
           (!scope || (scope->indirectCRL <= 0 && scope->onlysomereasons == nullptr));
}

Result<SecretFile> read_file(const char* what, const std::string& name, const char* option) {
    auto file = SecretFile::read(name);
    if (file) return file;
    return unusable(what, name, file.error().message(),
                    fmt::format("check {} and the file's permissions", option));
}

// OpenSSL would search a folder during the handshake, on the loop. Most of the system's are in its bundle
// too.
Result<void> read_hashed_folder(const std::string& folder, std::vector<SecretFile>& files) {
    std::set<std::string> names;
    std::error_code error;
    for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
         entry.increment(error)) {
        if (fnmatch("????????.*[0-9]", entry->path().filename().c_str(), 0) == 0) names.insert(entry->path());
    }
    if (error)
        return unusable("trust store", folder, error.message(), "check tls_ca and the folder's permissions");
    for (const std::string& name : names) {
        auto file = SecretFile::read(name);
        if (!file && file.error().code() == ENOENT) continue;
        if (!file)
            return unusable("trust store", name, file.error().message(), "check the file's permissions");
        if (files.empty() || files.front().text().find(file->text()) == std::string_view::npos)
            files.push_back(std::move(*file));
    }
    return {};
}

std::string system_place(const char* variable, const char* otherwise) {
    const char* chosen = secure_getenv(variable);
    return chosen != nullptr ? chosen : otherwise;
}

Result<void> read_trust_store(const std::string& place, std::vector<SecretFile>& files) {
    std::error_code ignored;
    if (place.empty()) {
        // A system may have either or both.
        auto bundle =
            SecretFile::read(system_place(X509_get_default_cert_file_env(), X509_get_default_cert_file()));
        if (bundle) files.push_back(std::move(*bundle));
        (void)read_hashed_folder(system_place(X509_get_default_cert_dir_env(), X509_get_default_cert_dir()),
                                 files);
    } else if (std::filesystem::is_directory(place, ignored)) {
        TRY(read_hashed_folder(place, files));
    } else {
        TRY_ASSIGN(SecretFile file, read_file("trust store", place, "tls_ca"));
        files.push_back(std::move(file));
    }
    return {};
}

Reader reader_of(const SecretFile& file) {
    return Reader(BIO_new_mem_buf(file.text().data(), static_cast<int>(file.text().size())));
}

// Without it, OpenSSL would ask at the terminal.
int refuse_passphrase(char* /*buffer*/, int /*size*/, int /*is_writing*/, void* was_asked) {
    if (was_asked != nullptr) *static_cast<bool*>(was_asked) = true;
    return -1;
}

void free_items(STACK_OF(X509_INFO) * items) {
    sk_X509_INFO_pop_free(items, X509_INFO_free);
}

} // namespace

Result<Credentials::Shared> Credentials::load(const Settings& settings, const Shared& previous) {
    Files files;
    TRY(read_trust_store(settings.trust_store, files.trusted));
    if (settings.mode == Mode::mutual) {
        const std::string& key_name =
            settings.private_key.empty() ? settings.certificate : settings.private_key;
        TRY_ASSIGN(SecretFile certificate, read_file("certificate", settings.certificate, "tls_cert"));
        TRY_ASSIGN(SecretFile key, read_file("private key", key_name, "tls_key"));
        files.own.push_back(std::move(certificate));
        files.own.push_back(std::move(key));
    }
    if (previous && previous->files_ == files) return previous;
    const std::shared_ptr<Credentials> fresh(new Credentials(std::move(files)));
    TRY(fresh->parse(settings));
    return Shared(fresh);
}

Credentials::~Credentials() {
    free_unless_shut_down(context_);
}

Result<void> Credentials::parse(const Settings& settings) {
    TRY_ASSIGN(const LibraryLock lock, lock_library());
    const ErrorScope errors;
    context_.reset(SSL_CTX_new(TLS_client_method()));
    SSL_CTX* context = context_.get();
    if (context == nullptr || SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) != 1)
        return Error(Layer::transport, EIO, "cannot set up TLS 1.3: " + last_reason())
            .with_remedy("check openssl.cnf");
    SSL_CTX_set_security_level(context, std::max(SSL_CTX_get_security_level(context), least_security_level));
    // No session is resumed, so each connection verifies anew, and none has early data (RFC 9289, section 6).
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    // The chain that is sent is the file's.
    SSL_CTX_set_mode(context, SSL_MODE_NO_AUTO_CHAIN);
    TRY(trust(settings));
    if (files_.own.empty()) return {};
    TRY(adopt_certificate());
    const Owned<SSL, SSL_free> trial(make_connection());
    return trial ? present_on(trial.get()) : Error(Layer::system, ENOMEM);
}

Result<void> Credentials::trust(const Settings& settings) {
    X509_STORE* store = SSL_CTX_get_cert_store(context_.get());
    const bool is_given = !settings.trust_store.empty();
    // What the user names is an anchor, though it be no root.
    if (is_given) X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN);
    std::vector<Owned<STACK_OF(X509_INFO), free_items>> contents;
    std::vector<X509*> certificates;
    std::vector<X509_CRL*> lists;
    for (const SecretFile& file : files_.trusted) {
        const auto& items = contents.emplace_back(
            PEM_X509_INFO_read_bio(reader_of(file).get(), nullptr, refuse_passphrase, nullptr));
        if (!items && is_given)
            return unusable("trust store", file.name(), last_reason(), "give certificates in PEM");
        for (int index = 0; index < sk_X509_INFO_num(items.get()); ++index) {
            const X509_INFO* item = sk_X509_INFO_value(items.get(), index);
            if (item->x509 != nullptr) certificates.push_back(item->x509);
            if (item->crl == nullptr) continue;
            if (!is_complete(item->crl))
                return unusable("trust store", file.name(),
                                "it holds a delta, indirect or partial revocation list",
                                "give each issuer's complete list");
            if (X509_STORE_add_crl(store, lists.emplace_back(item->crl)) != 1)
                return Error(Layer::system, ENOMEM);
            X509_STORE_set_flags(store, X509_V_FLAG_CRL_CHECK | X509_V_FLAG_CRL_CHECK_ALL);
        }
    }
    // A chain ends at its anchor, so that one's issuer would never be asked.
    for (X509* certificate : certificates) {
        const auto revokes = [certificate](X509_CRL* list) {
            return X509_CRL_get0_by_cert(list, nullptr, certificate) == 1;
        };
        if (std::ranges::none_of(lists, revokes) && X509_STORE_add_cert(store, certificate) != 1)
            return Error(Layer::system, ENOMEM);
    }
    if (!certificates.empty()) return {};
    return unusable("trust store", is_given ? settings.trust_store : "of the system",
                    "it holds no certificate",
                    "give tls_ca= a PEM file, or a folder that openssl rehash has prepared");
}

Result<void> Credentials::adopt_certificate() {
    const SecretFile& file = files_.own.front();
    const Reader reader = reader_of(file);
    const auto next = [&reader] {
        return Certificate(PEM_read_bio_X509(reader.get(), nullptr, refuse_passphrase, nullptr));
    };
    const auto refusal = [&file](const std::string& why) {
        return unusable("certificate", file.name(), why,
                        "give tls_cert= a sound certificate and its chain, in PEM");
    };
    const Certificate leaf = next();
    if (!leaf) return refusal("it holds no certificate");
    if (SSL_CTX_use_certificate(context_.get(), leaf.get()) != 1) return refusal(last_reason());
    while (const Certificate issuer = next()) {
        if (SSL_CTX_add1_chain_cert(context_.get(), issuer.get()) != 1) return refusal(last_reason());
    }
    if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE) return refusal(last_reason());
    return {};
}

Result<void> Credentials::present_on(SSL* connection) const {
    if (files_.own.empty()) return {};
    const SecretFile& file = files_.own.back();
    bool is_encrypted = false;
    const Owned<EVP_PKEY, EVP_PKEY_free> key(
        PEM_read_bio_PrivateKey(reader_of(file).get(), nullptr, refuse_passphrase, &is_encrypted));
    if (!key && is_encrypted)
        return unusable("private key", file.name(), "it is encrypted",
                        "remove its passphrase with openssl pkey");
    if (!key) return unusable("private key", file.name(), "it holds no key", "give tls_key= the key, in PEM");
    if (X509_check_private_key(SSL_get_certificate(connection), key.get()) != 1 ||
        SSL_use_PrivateKey(connection, key.get()) != 1) {
        return unusable("private key", file.name(),
                        "it does not match the certificate " + files_.own.front().name(),
                        "give tls_key= that certificate's key");
    }
    return {};
}

} // namespace nfsrdma::tls
