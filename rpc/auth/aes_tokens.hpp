// Kerberos's per-message tokens (RFC 4121, section 4.2) for the AES encryption types of RFC 3962 and RFC
// 8009.
//
// Every byte of krb5i and krb5p passes through here, and the Kerberos library of Debian uses neither the
// processor's AES nor its SHA instructions. So, like Linux's client, this takes the key of a finished
// context.
#pragma once

#include <optional>

#include "rpc/io/memory.hpp"

namespace nfsrdma::gss {

// An initiator's, for one thread at a time.
class AesTokens : io::NonMovable {
public:
    // `sample` is the context's own latest MIC, of no data, which gives the flags and the sequence number.
    // Null for another encryption type, or if OpenSSL lacks what makes that same MIC.
    static std::unique_ptr<AesTokens> create(int32_t encryption_type, io::ConstBytes key,
                                             io::ConstBytes sample);
    ~AesTokens();

    // Not once OpenSSL has shut down, as the program exits.
    static bool are_available();
    bool get_mic(io::ConstBytes message, io::Bytes mic);
    bool verify_mic(io::ConstBytes message, io::ConstBytes mic);
    // The data lies in `token` already, with room before and behind it.
    bool wrap(io::Bytes token);
    std::optional<io::ConstBytes> unwrap(io::Bytes token);

private:
    struct Keys;
    AesTokens();

    bool is_from_acceptor(io::ConstBytes token, std::byte kind) const;
    void write_header(std::byte* header, std::byte kind);

    std::unique_ptr<Keys> keys_;
    std::byte flags_{};
    uint64_t sequence_ = 0;
};

} // namespace nfsrdma::gss
