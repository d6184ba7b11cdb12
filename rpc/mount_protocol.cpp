#include "rpc/mount_protocol.hpp"

#include <fmt/format.h>

#include <array>

#include "rpc/blocking_client.hpp"

namespace nfsrdma::rpc {
namespace {

constexpr rpcprog_t mount_program = 100005;
constexpr rpcvers_t mount_version = 3;
constexpr rpcproc_t mnt_procedure = 1;
constexpr rpcproc_t umnt_procedure = 3;
constexpr rpcproc_t export_procedure = 5;

constexpr unsigned max_path = 1024;
constexpr unsigned max_handle = 64;
constexpr unsigned max_flavors = 32;
constexpr unsigned max_list_items = 65536;
constexpr size_t exports_named = 8;
constexpr std::chrono::seconds patient{20};
constexpr std::chrono::seconds brief{1};

using Codec = BlockingClient::Codec;
bool nothing(XDR* /*stream*/) {
    return true;
}

Codec path_argument(const std::string& path) {
    return [&path](XDR* stream) {
        char* text = const_cast<char*>(path.c_str());
        return xdr_string(stream, &text, max_path) != 0;
    };
}

Error mountd_failure(const SideServer& server, const Error& error) {
    return error.prefixed("cannot talk to the MOUNT service at " + server.address.to_string())
        .with_remedy("check that rpc.mountd runs there, and the option mountport");
}

Result<BlockingClient> open_mountd(SideServer& server, std::chrono::seconds patience) {
    if (server.address.port() == 0) {
        const auto port = ask_rpcbind(server, mount_program, mount_version, patience);
        if (!port) {
            return port.error()
                .prefixed("rpcbind on " + server.address.host() + " did not give the MOUNT port")
                .with_remedy("start rpcbind and rpc.mountd there, or name the port with mountport=");
        }
        server.address = server.address.with_port(*port);
    }
    auto connection = BlockingClient::open(server, mount_program, mount_version, patience);
    if (!connection) return mountd_failure(server, connection.error());
    return connection;
}

struct MountReply {
    unsigned status = 0;
    std::array<std::byte, max_handle> handle{};
    unsigned handle_size = 0;
    std::array<AuthFlavor, max_flavors> flavors{};
    unsigned flavor_count = 0;

    bool decode(XDR* stream) {
        if (xdr_u_int(stream, &status) == 0) return false;
        if (status != 0) return true;
        char* bytes = reinterpret_cast<char*>(handle.data());
        if (xdr_bytes(stream, &bytes, &handle_size, max_handle) == 0) return false;
        if (xdr_u_int(stream, &flavor_count) == 0 || flavor_count > max_flavors) return false;
        return std::all_of(flavors.begin(), flavors.begin() + flavor_count, [&](AuthFlavor& flavor) {
            unsigned value = 0;
            const bool decoded = xdr_u_int(stream, &value) != 0;
            flavor = static_cast<AuthFlavor>(value);
            return decoded;
        });
    }
};

// A linked list on the wire. `add` takes each item's name, and decodes the rest of it.
bool decode_list(XDR* stream, unsigned& items, const std::function<bool(const char*)>& add) {
    std::array<char, max_path + 1> name{};
    char* text = name.data();
    for (bool_t follows = FALSE; xdr_bool(stream, &follows) != 0;) {
        if (follows == FALSE) return true;
        if (++items > max_list_items || xdr_string(stream, &text, max_path) == 0 || !add(text)) break;
    }
    return false;
}

Result<std::vector<Export>> ask_for_exports(const BlockingClient& mountd) {
    std::vector<Export> exports;
    unsigned items = 0;
    const Result<void> called = mountd.call(export_procedure, nothing, [&](XDR* stream) {
        return decode_list(stream, items, [&](const char* path) {
            exports.push_back({path, {}});
            return decode_list(stream, items, [&](const char* client) {
                exports.back().clients.emplace_back(client);
                return true;
            });
        });
    });
    if (items > max_list_items)
        return Error(Layer::mount, EOVERFLOW,
                     fmt::format("it lists over {} exports and hosts", max_list_items));
    TRY(called);
    return exports;
}

// For an error message: the few that begin most like `path`, or nothing.
std::string describe_exports(const BlockingClient& mountd, const std::string& path) {
    auto exports = ask_for_exports(mountd);
    if (!exports) return "";
    if (exports->empty()) return " (it exports nothing)";
    std::ranges::sort(*exports, {}, [&path](const auto& each) {
        return std::pair(path.end() - std::ranges::mismatch(path, each.path).in1,
                         std::string_view(each.path));
    });
    std::string list;
    for (size_t i = 0; i < std::min(exports->size(), exports_named); ++i)
        list += (i > 0 ? ", " : "") + (*exports)[i].path;
    return fmt::format(" (it exports {}{})", list, exports->size() > exports_named ? ", ..." : "");
}

Error refusal(const SideServer& server, const BlockingClient& mountd, const std::string& path,
              unsigned status) {
    const bool is_errno =
        status == EPERM || status == ENOENT || status == EACCES || status == ENOTDIR || status == EINVAL;
    const Error cause(Layer::mount, is_errno ? static_cast<int>(status) : EIO, status);
    const bool lacks_reserved_port = server.reserved_port == ReservedPort::no || geteuid() != 0;
    return cause
        .prefixed(fmt::format("{} refused to mount {}{}", server.address.host(), path,
                              describe_exports(mountd, path)))
        .with_remedy(status == EACCES && lacks_reserved_port
                         ? "without a reserved source port, which takes root, the export must be marked "
                           "insecure; if it is, check the path and that it is exported to this host"
                         : "check the path and that it is exported to this host");
}

} // namespace

Result<MountedExport> mount_export(const SideServer& server, const std::string& path) {
    if (path.size() > max_path)
        return Error(Layer::usage, ENAMETOOLONG, "an export path may have at most 1024 bytes");
    SideServer found = server;
    TRY_ASSIGN(const BlockingClient mountd, open_mountd(found, patient));
    unsigned first_status = 0;
    // Some servers mount only the exports themselves, and not folders inside them.
    for (std::string candidate = path;; candidate.resize(std::max<size_t>(candidate.rfind('/'), 1))) {
        MountReply reply;
        const auto called = mountd.call(mnt_procedure, path_argument(candidate),
                                        [&](XDR* stream) { return reply.decode(stream); });
        if (!called) return mountd_failure(found, called.error());
        if (reply.status == 0) {
            return MountedExport{candidate,
                                 {reply.handle.begin(), reply.handle.begin() + reply.handle_size},
                                 {reply.flavors.begin(), reply.flavors.begin() + reply.flavor_count}};
        }
        if (first_status == 0) first_status = reply.status;
        if (candidate.size() <= 1 || candidate.find('/') == std::string::npos) break;
    }
    return refusal(found, mountd, path, first_status);
}

Result<std::vector<Export>> list_exports(const SideServer& server) {
    SideServer found = server;
    TRY_ASSIGN(const BlockingClient mountd, open_mountd(found, patient));
    auto exports = ask_for_exports(mountd);
    if (!exports) return mountd_failure(found, exports.error());
    return exports;
}

void unmount_export(const SideServer& server, const std::string& path) {
    SideServer found = server;
    if (const auto mountd = open_mountd(found, brief))
        (void)mountd->call(umnt_procedure, path_argument(path), nothing);
}

} // namespace nfsrdma::rpc
