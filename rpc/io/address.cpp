#include "rpc/io/address.hpp"

#include <arpa/inet.h>
#include <netdb.h>

#include <array>
#include <cstring>

namespace nfsrdma::io {

Address::Address(const sockaddr* address) {
    if (address->sa_family == AF_INET) std::memcpy(&storage_, address, sizeof(sockaddr_in));
    if (address->sa_family == AF_INET6) std::memcpy(&storage_, address, sizeof(sockaddr_in6));
}

Result<std::vector<Address>> Address::resolve(const std::string& host, int family) {
    addrinfo hints{};
    hints.ai_family = family;
    hints.ai_socktype = SOCK_STREAM;
    addrinfo* found = nullptr;
    if (const int status = getaddrinfo(host.c_str(), nullptr, &hints, &found); status != 0) {
        return Error(Layer::system, EHOSTUNREACH, gai_strerror(status));
    }
    const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
    std::vector<Address> addresses;
    for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
        addresses.emplace_back(entry->ai_addr);
    }
    return addresses;
}

// getaddrinfo alone would take "8" and "10.1" for IPv4 addresses.
std::optional<Address> Address::parse(const std::string& numeric_host) {
    std::array<std::byte, sizeof(in6_addr)> scratch{};
    const int family = numeric_host.find(':') != std::string::npos ? AF_INET6 : AF_INET;
    const std::string bare =
        family == AF_INET6 ? numeric_host.substr(0, numeric_host.find('%')) : numeric_host;
    if (inet_pton(family, bare.c_str(), scratch.data()) != 1) return std::nullopt;
    const auto found = resolve(numeric_host, family);
    return found ? std::optional(found->front()) : std::nullopt;
}

Address Address::next_host() const {
    Address next = *this;
    const bool is_ipv4 = family() == AF_INET;
    auto* first = reinterpret_cast<uint8_t*>(&next.storage_) +
                  (is_ipv4 ? offsetof(sockaddr_in, sin_addr) : offsetof(sockaddr_in6, sin6_addr));
    for (size_t byte = is_ipv4 ? sizeof(in_addr) : sizeof(in6_addr); byte > 0 && ++first[byte - 1] == 0;)
        --byte;
    return next;
}

bool Address::operator==(const Address& other) const {
    return std::memcmp(&storage_, &other.storage_, sizeof storage_) == 0;
}

Address Address::local_end_of(int socket) {
    Address address;
    socklen_t size = sizeof address.storage_;
    return getsockname(socket, address.get(), &size) == 0 ? Address(address.get()) : Address();
}

Address Address::with_port(uint16_t port) const {
    Address copy = *this;
    copy.storage_.sin6_port = htons(port);
    return copy;
}

std::string Address::host() const {
    std::array<char, NI_MAXHOST> text{};
    getnameinfo(get(), size(), text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
    return text.data();
}

std::string Address::to_string() const {
    return (family() == AF_INET6 ? "[" + host() + "]" : host()) + ":" + std::to_string(port());
}

} // namespace nfsrdma::io
