// NFSv3's MOUNT protocol (RFC 1813, appendix I) and rpcbind, through libtirpc. Everything here blocks.
#pragma once

#include <optional>

#include "rpc/credential.hpp"
#include "rpc/io/address.hpp"
#include "rpc/reserved_port.hpp"

namespace nfsrdma::rpc {

struct MountServer {
    io::Address address; // port 0 asks rpcbind
    bool udp = false;
    ReservedPort reserved_port = ReservedPort::if_permitted;
    Identity identity;
};

struct MountedExport {
    std::string path; // what was asked for, or the nearest folder above it that the server would mount
    std::vector<std::byte> handle;
    std::vector<AuthFlavor> flavors;
};

struct Export {
    std::string path;
    std::vector<std::string> clients;
};

Result<MountedExport> mount_export(const MountServer& server, const std::string& path);
Result<std::vector<Export>> list_exports(const MountServer& server);

Result<uint16_t> find_tcp_port(const io::Address& host, const Identity& identity, uint32_t program,
                               uint32_t version);

// The server's list of mounts is advisory, so this waits only briefly and cannot fail.
void unmount_export(const MountServer& server, const std::string& path);

} // namespace nfsrdma::rpc
