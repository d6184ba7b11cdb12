#include "rpc/blocking_client.hpp"

namespace nfsrdma::rpc {
namespace {

// It runs inside C code, which no exception may cross.
bool_t run_codec(XDR* stream, void* codec) {
    try {
        return (*static_cast<const BlockingClient::Codec*>(codec))(stream) ? TRUE : FALSE;
    } catch (const std::bad_alloc&) {
        return FALSE;
    }
}

} // namespace

void BlockingClient::Destroy::operator()(CLIENT* client) const {
    auth_destroy(client->cl_auth);
    clnt_destroy(client);
}

Result<BlockingClient> BlockingClient::open(const SideServer& server, rpcprog_t program, rpcvers_t version,
                                            std::chrono::seconds patience) {
    const timeval timeout{.tv_sec = patience.count(), .tv_usec = 0};
    BlockingClient connection;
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
    timeval retry{.tv_sec = 1, .tv_usec = 0};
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

Result<void> BlockingClient::call(rpcproc_t procedure, Codec arguments, Codec results) const {
    // libtirpc declares every codec as variadic, and calls it with two arguments.
    const auto codec = reinterpret_cast<xdrproc_t>(reinterpret_cast<void (*)()>(run_codec));
    const clnt_stat status =
        clnt_call(client_.get(), procedure, codec, &arguments, codec, &results, timeout_);
    if (status == RPC_SUCCESS) return {};
    return Error(Layer::mount, status == RPC_TIMEDOUT ? ETIMEDOUT : EPROTO, clnt_sperrno(status), status);
}

} // namespace nfsrdma::rpc
