// The trust store and this host's certificate, as their files were at one moment.
#pragma once

#include <openssl/ssl.h>

#include <vector>

#include "rpc/tls/library.hpp"
#include "rpc/tls/secret_file.hpp"
#include "rpc/tls/settings.hpp"

namespace nfsrdma::tls {

class Credentials : io::NonMovable {
public:
    using Shared = std::shared_ptr<const Credentials>;

    // It blocks. If no file has changed, the result is `previous`.
    static Result<Shared> load(const Settings& settings, const Shared& previous);
    ~Credentials();

    // Both need the library's lock. Only a handshake needs the private key, so only then is it on the heap.
    SSL* make_connection() const { return SSL_new(context_.get()); }
    Result<void> present_on(SSL* connection) const;

private:
    struct Files {
        std::vector<SecretFile> trusted;
        std::vector<SecretFile> own; // none, or the certificate's and the key's
        bool operator==(const Files&) const = default;
    };

    explicit Credentials(Files files) : files_(std::move(files)) {}
    Result<void> parse(const Settings& settings);
    Result<void> trust(const Settings& settings);
    Result<void> adopt_certificate();

    Files files_;
    Owned<SSL_CTX, SSL_CTX_free> context_;
};

} // namespace nfsrdma::tls
