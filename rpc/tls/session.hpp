// One TLS 1.3 session (RFC 9289, section 5), as a filter on a stream. OpenSSL never sees the socket.
#pragma once

#include "rpc/io/stream.hpp"
#include "rpc/tls/credentials.hpp"
#include "rpc/tls/verification.hpp"

namespace nfsrdma::tls {

// decode() drives the handshake, and nothing may be encoded before that has ended.
class Session final : public io::Stream::Filter {
public:
    static Result<std::unique_ptr<Session>> create(const Credentials& credentials, const Settings& settings);
    ~Session() override;

    bool is_established() const { return is_established_; }
    // Once it is established.
    std::string describe() const;

    io::Bytes input_room() override;
    void add_input(size_t count) override;
    bool holds_input() const override;
    Result<size_t> decode(io::Bytes destination) override;
    Result<size_t> encode(std::span<const iovec> source) override;
    io::ConstBytes output() override;
    void drop_output(size_t count) override;
    void end() override;

private:
    explicit Session(const Settings& settings)
        : verifier_(settings), has_certificate_(settings.mode == Mode::mutual) {}

    Result<void> shake_hands();
    Result<void> seal(io::ConstBytes bytes);
    Error explain_failure() const;
    Error explain_alert(int alert) const;

    Verifier verifier_;
    const bool has_certificate_;
    Owned<SSL, SSL_free> connection_;
    Owned<BIO, BIO_free> wire_; // our end of the pair of buffers
    std::vector<std::byte> gathered_;
    bool is_established_ = false;
    bool has_had_data_ = false;
    std::optional<Error> failure_;
};

} // namespace nfsrdma::tls
