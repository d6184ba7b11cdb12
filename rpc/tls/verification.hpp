// Judges the server's certificate (RFC 9289, section 5.2.1), and says what is wrong with it.
#pragma once

#include <openssl/ssl.h>

#include <optional>

#include "rpc/tls/library.hpp"
#include "rpc/tls/settings.hpp"

namespace nfsrdma::tls {

class Verifier : io::NonMovable {
public:
    explicit Verifier(const Settings& settings);

    // It must outlive the connection's handshake.
    Result<void> attach(SSL* connection);
    const std::optional<Error>& refusal() const { return refusal_; }

private:
    static int on_step(int is_sound, X509_STORE_CTX* chain) noexcept;
    Error explain(int fault, X509* certificate) const;

    std::string name_;
    std::string trust_store_;
    std::optional<Error> refusal_;
};

} // namespace nfsrdma::tls
