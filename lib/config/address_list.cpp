#include "lib/config/address_list.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "lib/config/text.hpp"

namespace nfsrdma {
namespace {

constexpr size_t max_addresses = 1024;

std::optional<io::Address> parse_address(std::string_view text) {
    text = text::trim(text);
    if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);
    return io::Address::parse(std::string(text));
}

Result<void> add_range(std::vector<io::Address>& addresses, std::string_view item) {
    // The name of an IPv6 address's interface may hold a dash too.
    const size_t dash = parse_address(item) ? std::string_view::npos : item.find('-');
    const auto first = parse_address(item.substr(0, dash));
    const auto last = dash == std::string_view::npos ? first : parse_address(item.substr(dash + 1));
    if (!first || !last) {
        return text::invalid(
            fmt::format("'{}' is not an IP address or a range; write A, A-B or A~B", text::trim(item)));
    }
    io::Address address = *first;
    for (size_t count = 0; count < max_addresses && addresses.size() < max_addresses; ++count) {
        if (std::ranges::count(addresses, address) == 0) addresses.push_back(address);
        if (address == *last) return {};
        address = address.next_host();
    }
    return text::invalid(
        fmt::format("a range must rise, and a list may hold at most {} addresses", max_addresses));
}

} // namespace

Result<std::vector<io::Address>> parse_address_list(std::string_view list) {
    std::vector<io::Address> addresses;
    // A comma gets this far only inside quotes or a URL.
    for (const std::string_view item : text::split(list, "~,")) TRY(add_range(addresses, item));
    if (addresses.empty()) return text::invalid("name an address, a range A-B or a list A~B");
    return addresses;
}

} // namespace nfsrdma
