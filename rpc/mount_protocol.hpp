// NFSv3's MOUNT protocol (RFC 1813, appendix I). Everything here blocks.
#pragma once

#include <optional>

#include "rpc/rpcbind.hpp"

namespace nfsrdma::rpc {

struct MountedExport {
    std::string path; // what was asked for, or the nearest folder above it that the server would mount
    std::vector<std::byte> handle;
    std::vector<AuthFlavor> flavors;
};

struct Export {
    std::string path;
    std::vector<std::string> clients;
};

Result<MountedExport> mount_export(const SideServer& server, const std::string& path);
Result<std::vector<Export>> list_exports(const SideServer& server);

// The server's list of mounts is advisory, so this waits only briefly and cannot fail.
void unmount_export(const SideServer& server, const std::string& path);

} // namespace nfsrdma::rpc
