// What the user has asked of RPC-with-TLS (RFC 9289).
#pragma once

#include <cstdint>
#include <string>

namespace nfsrdma::tls {

enum class Mode : uint8_t { none, server_only, mutual };

// As the option xprtsec has it.
constexpr const char* name_of(Mode mode) {
    return mode == Mode::none ? "none" : mode == Mode::mutual ? "mtls" : "tls";
}

// Paths are absolute.
struct Settings {
    Mode mode = Mode::none;
    std::string trust_store; // a file or a folder; empty: the system's
    std::string certificate;
    std::string private_key; // empty: in the certificate's file
    std::string server_name; // that its certificate must bear; empty: the source's host
};

} // namespace nfsrdma::tls
