// Finds the port of a side protocol's server (RFC 1833).
#pragma once

#include <chrono>

#include "rpc/credential.hpp"
#include "rpc/reserved_port.hpp"

namespace nfsrdma::rpc {

// How to reach the server of a side protocol, such as MOUNT.
struct SideServer {
    io::Address address; // port 0 asks rpcbind
    bool udp = false;
    ReservedPort reserved_port = ReservedPort::if_permitted;
    Identity identity;
};

// It blocks.
Result<uint16_t> ask_rpcbind(SideServer server, uint32_t program, uint32_t version,
                             std::chrono::seconds patience);

} // namespace nfsrdma::rpc
