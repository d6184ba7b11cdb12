#include "rpc/mount_protocol.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <rpc/rpc.h>

#include <array>
#include <functional>

#include "rpc/io/descriptor.hpp"

namespace nfsrdma::rpc {
namespace {

constexpr rpcprog_t mount_program = 100005;
constexpr rpcvers_t mount_version = 3;
constexpr rpcproc_t mnt_procedure = 1;
constexpr rpcproc_t umnt_procedure = 3;
constexpr rpcproc_t export_procedure = 5;
constexpr uint16_t rpcbind_port = 111;
constexpr unsigned max_path = 1024;
constexpr unsigned max_handle = 64;
constexpr unsigned max_flavors = 32;
constexpr unsigned max_list_items = 65536;
constexpr size_t exports_named = 8;
constexpr timeval patient{.tv_sec = 20, .tv_usec = 0};
constexpr timeval short_wait{.tv_sec = 3, .tv_usec = 0};
constexpr timeval brief{.tv_sec = 1, .tv_usec = 0};

using Codec = std::function<bool(XDR*)>;

// It runs inside C code, which no exception may cross.
bool_t run_codec(XDR* stream, void* codec) {
    try {
        return (*static_cast<const Codec*>(codec))(stream) ? TRUE : FALSE;
    } catch (const std::bad_alloc&) {
        return FALSE;
    }
}

bool nothing(XDR* /*stream*/) {
    return true;
}

Codec path_argument(const std::string& path) {
    return [&path](XDR* stream) {
        char* text = const_cast<char*>(path.c_str());
        return xdr_string(stream, &text, max_path) != 0;
    };
}

class Connection {
public:
    static Result<Connection> open(const MountServer& server, rpcprog_t program, rpcvers_t version,
                                   timeval timeout);

    Result<void> call(rpcproc_t procedure, Codec arguments, Codec results) const {
        // libtirpc declares every codec as variadic, and calls it with two arguments.
        const auto codec = reinterpret_cast<xdrproc_t>(reinterpret_cast<void (*)()>(run_codec));
        const clnt_stat status =
            clnt_call(client_.get(), procedure, codec, &arguments, codec, &results, timeout_);
        if (status == RPC_SUCCESS) return {};
        return Error(Layer::mount, status == RPC_TIMEDOUT ? ETIMEDOUT : EPROTO, clnt_sperrno(status), status);
    }

private:
    struct Destroy {
        void operator()(CLIENT* client) const {
            auth_destroy(client->cl_auth);
            clnt_destroy(client);
        }
    };

    io::Descriptor socket_;
    std::unique_ptr<CLIENT, Destroy> client_;
    timeval timeout_{};
};

Result<Connection> Connection::open(const MountServer& server, rpcprog_t program, rpcvers_t version,
                                    timeval timeout) {
    Connection connection;
    io::Address address = server.address;
    const int type = server.udp ? SOCK_DGRAM : SOCK_STREAM;
    TRY_ASSIGN(connection.socket_,
               io::Descriptor::adopt(socket(address.family(), type | SOCK_CLOEXEC, 0), "socket"));
    const int fd = connection.socket_.get();
    TRY(bind_source_port(fd, server.reserved_port));
    // The send timeout bounds connect(2). Resetting at close keeps the few reserved ports out of TIME_WAIT.
    const linger reset{.l_onoff = 1, .l_linger = 0};
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    if (connect(fd, address.get(), address.size()) != 0) {
        return Error(Layer::system, errno == EINPROGRESS ? ETIMEDOUT : errno);
    }

    const netbuf where{.maxlen = address.size(), .len = address.size(), .buf = address.get()};
    connection.client_.reset(
        (server.udp ? clnt_dg_create : clnt_vc_create)(fd, &where, program, version, 0, 0));
    if (!connection.client_) return Error(Layer::mount, ENOMEM, "cannot create an RPC client");
    timeval retry = brief;
    if (server.udp) clnt_control(connection.client_.get(), CLSET_RETRY_TIMEOUT, &retry);

    std::string machine = machine_name();
    std::vector<gid_t> groups = server.identity.groups;
    AUTH* auth =
        authunix_create(machine.data(), server.identity.uid, server.identity.gid,
                        static_cast<int>(std::min(groups.size(), Credential::max_groups)), groups.data());
    if (auth == nullptr) return Error(Layer::system, ENOMEM);
    connection.client_->cl_auth = auth;
    connection.timeout_ = timeout;
    return connection;
}

// Version 2 of rpcbind knows only IPv4. Version 3 answers "HOST.HIGH.LOW", or "" (RFC 1833).
Result<uint16_t> ask_rpcbind(MountServer server, rpcprog_t program, rpcvers_t version, timeval timeout) {
    const bool ipv6 = server.address.family() == AF_INET6;
    server.address = server.address.with_port(rpcbind_port);
    server.reserved_port = ReservedPort::no;
    TRY_ASSIGN(const Connection rpcbind, Connection::open(server, RPCBPROG, ipv6 ? 3 : 2, timeout));
    unsigned port = 0;
    if (ipv6) {
        std::string netid = server.udp ? "udp6" : "tcp6";
        std::string empty;
        rpcb query{program, version, netid.data(), empty.data(), empty.data()};
        std::array<char, 128> answer{};
        char* text = answer.data();
        TRY(rpcbind.call(
            RPCBPROC_GETADDR, [&](XDR* stream) { return xdr_rpcb(stream, &query) != 0; },
            [&](XDR* stream) { return xdr_string(stream, &text, answer.size() - 1) != 0; }));
        for (unsigned shift = 0; shift < 16; shift += 8) {
            char* dot = strrchr(text, '.');
            if (dot == nullptr) break;
            port |= static_cast<unsigned>(strtoul(dot + 1, nullptr, 10) & 0xff) << shift;
            *dot = '\0';
        }
    } else {
        pmap query{program, version, server.udp ? IPPROTO_UDP : IPPROTO_TCP, 0};
        TRY(rpcbind.call(
            PMAPPROC_GETPORT, [&](XDR* stream) { return xdr_pmap(stream, &query) != 0; },
            [&](XDR* stream) { return xdr_u_int(stream, &port) != 0; }));
    }
    if (port == 0 || port > UINT16_MAX)
        return Error(Layer::mount, EPROTONOSUPPORT,
                     fmt::format("it knows no version {} of program {}", version, program));
    return static_cast<uint16_t>(port);
}

Error mountd_failure(const MountServer& server, const Error& error) {
    return error.prefixed("cannot talk to the MOUNT service at " + server.address.to_string())
        .with_remedy("check that rpc.mountd runs there, and the option mountport");
}

Result<Connection> open_mountd(MountServer& server, timeval timeout) {
    if (server.address.port() == 0) {
        const auto port = ask_rpcbind(server, mount_program, mount_version, timeout);
        if (!port) {
            return port.error()
                .prefixed("rpcbind on " + server.address.host() + " did not give the MOUNT port")
                .with_remedy("start rpcbind and rpc.mountd there, or name the port with mountport=");
        }
        server.address = server.address.with_port(*port);
    }
    auto connection = Connection::open(server, mount_program, mount_version, timeout);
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

Result<std::vector<Export>> ask_for_exports(const Connection& mountd) {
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

// For an error message: the first few names, or nothing.
std::string describe_exports(const Connection& mountd) {
    const auto exports = ask_for_exports(mountd);
    if (!exports) return "";
    if (exports->empty()) return " (it exports nothing)";
    std::string list;
    for (size_t i = 0; i < std::min(exports->size(), exports_named); ++i)
        list += (i > 0 ? ", " : "") + (*exports)[i].path;
    return fmt::format(" (it exports {}{})", list, exports->size() > exports_named ? ", ..." : "");
}

Error refusal(const MountServer& server, const Connection& mountd, const std::string& path, unsigned status) {
    const bool is_errno =
        status == EPERM || status == ENOENT || status == EACCES || status == ENOTDIR || status == EINVAL;
    const Error cause(Layer::mount, is_errno ? static_cast<int>(status) : EIO, status);
    const bool lacks_reserved_port = server.reserved_port == ReservedPort::no || geteuid() != 0;
    return cause
        .prefixed(
            fmt::format("{} refused to mount {}{}", server.address.host(), path, describe_exports(mountd)))
        .with_remedy(
            status == EACCES && lacks_reserved_port
                ? "check the path and that it is exported to this host; without a reserved source port, "
                  "which takes root, the export must be marked insecure"
                : "check the path and that it is exported to this host");
}

} // namespace

Result<MountedExport> mount_export(const MountServer& server, const std::string& path) {
    if (path.size() > max_path)
        return Error(Layer::usage, ENAMETOOLONG, "an export path may have at most 1024 bytes");
    MountServer found = server;
    TRY_ASSIGN(const Connection mountd, open_mountd(found, patient));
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

Result<std::vector<Export>> list_exports(const MountServer& server) {
    MountServer found = server;
    TRY_ASSIGN(const Connection mountd, open_mountd(found, patient));
    auto exports = ask_for_exports(mountd);
    if (!exports) return mountd_failure(found, exports.error());
    return exports;
}

Result<uint16_t> find_tcp_port(const io::Address& host, const Identity& identity, uint32_t program,
                               uint32_t version) {
    auto port = ask_rpcbind({.address = host, .identity = identity}, program, version, short_wait);
    if (!port) return port.error().prefixed("rpcbind on " + host.host());
    return port;
}

void unmount_export(const MountServer& server, const std::string& path) {
    MountServer found = server;
    if (const auto mountd = open_mountd(found, brief))
        (void)mountd->call(umnt_procedure, path_argument(path), nothing);
}

} // namespace nfsrdma::rpc
