// The lists of addresses in the options remoteports and localports.
#pragma once

#include <string_view>

#include "rpc/io/address.hpp"

namespace nfsrdma {

inline constexpr size_t max_connections = 32;

// Addresses and ranges A-B, joined by ~. Each appears once in the result.
Result<std::vector<io::Address>> parse_address_list(std::string_view list);

} // namespace nfsrdma
