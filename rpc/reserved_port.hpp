// Source ports below 1024, which exports marked `secure` demand.
#pragma once

#include "rpc/io/address.hpp"

namespace nfsrdma::rpc {

enum class ReservedPort : uint8_t { if_permitted, required, no };

// `local` may be empty, and has no port.
Result<void> bind_source_port(int socket, ReservedPort choice, const io::Address& local = {});

} // namespace nfsrdma::rpc
