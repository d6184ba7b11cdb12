// One GSS-API security context of the Kerberos mechanism (RFC 2743 and RFC 4121).
#pragma once

#include "rpc/auth/ticket.hpp"

struct gss_ctx_id_struct;
struct gss_name_struct;

namespace nfsrdma::gss {

class AesTokens;

// For one thread at a time.
class Mechanism : io::NonMovable {
public:
    struct Wrapping {
        size_t header = 0, data = 0, padding = 0, trailer = 0;
        size_t total() const { return header + data + padding + trailer; }
    };

    // It reads files, but never asks the KDC.
    static Result<std::unique_ptr<Mechanism>> initiate(const Ticket& ticket);
    // Takes one that is complete.
    explicit Mechanism(gss_ctx_id_struct* context = nullptr);
    ~Mechanism();

    // For the server. Kerberos needs no second one.
    const std::string& first_token() const { return first_token_; }
    // With the server's answer, which proves that it has the service's key. It reads files.
    Result<void> complete(const std::string& token);
    // Why the server refused the token, from what it said.
    Error refusal(uint32_t minor_status) const;

    bool has_own_tokens() const { return tokens_ != nullptr; }
    size_t mic_size() const { return mic_size_; }
    void get_mic(io::ConstBytes message, io::Bytes mic) const;
    bool verify_mic(io::ConstBytes message, io::ConstBytes mic) const;

    Wrapping wrapping(size_t data) const;
    // Encrypts the data where `layout` has it in `token`.
    void wrap(io::Bytes token, const Wrapping& layout) const;
    // In place. Nothing if the token is not genuine, or was not encrypted.
    std::optional<io::ConstBytes> unwrap(io::Bytes token) const;

private:
    void measure_mic();
    void take_over_tokens();
    AesTokens* own_tokens() const;

    gss_ctx_id_struct* context_;
    gss_name_struct* server_ = nullptr;
    std::string server_name_;
    std::string first_token_;
    size_t mic_size_ = 0;
    std::unique_ptr<AesTokens> tokens_; // null if the library makes them
};

} // namespace nfsrdma::gss
