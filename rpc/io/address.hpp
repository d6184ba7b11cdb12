// IPv4 and IPv6 socket addresses.
#pragma once

#include <netinet/in.h>

#include <optional>
#include <string>
#include <vector>

#include "rpc/io/result.hpp"

namespace nfsrdma::io {

class Address {
public:
    Address() = default;
    // Any family but IPv4 and IPv6 gives the empty address.
    explicit Address(const sockaddr* address);

    // Blocks. `family` may be AF_UNSPEC.
    static Result<std::vector<Address>> resolve(const std::string& host, int family);
    // Never asks a name server.
    static std::optional<Address> parse(const std::string& numeric_host);
    static Address local_end_of(int socket);

    explicit operator bool() const { return family() != AF_UNSPEC; }
    int family() const { return storage_.sin6_family; }
    const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage_); }
    sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage_); }
    socklen_t size() const { return family() == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6); }

    // Both families keep the port at the same place.
    uint16_t port() const { return ntohs(storage_.sin6_port); }
    Address with_port(uint16_t port) const;

    // The address that is numerically one higher.
    Address next_host() const;
    bool operator==(const Address& other) const;

    std::string host() const;
    // "192.0.2.1:20049" or "[2001:db8::1]:20049".
    std::string to_string() const;

private:
    sockaddr_in6 storage_{};
};

} // namespace nfsrdma::io
