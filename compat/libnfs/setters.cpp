// The functions that set and get a context's settings.
#include <netdb.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "compat/libnfs/context.hpp"

using namespace nfsrdma::libnfs;

// Programs only pass it on, but libnfs's header shows its start.
struct AUTH { // NOLINT(readability-identifier-naming): libnfs names it.
    std::array<void*, 7> shown{};
    bool is_anonymous = false;
    uint32_t uid = 0;
    uint32_t gid = 0;
    std::vector<uint32_t> groups;
};

void nfs_set_uid(nfs_context* nfs, int uid) {
    nfs->settings.set("uid", static_cast<uint32_t>(uid));
}

void nfs_set_gid(nfs_context* nfs, int gid) {
    nfs->settings.set("gid", static_cast<uint32_t>(gid));
}

void nfs_set_auxiliary_gids(nfs_context* nfs, uint32_t count, uint32_t* groups) {
    nfs->settings.set_groups(count, groups);
}

// The context takes `auth`.
void nfs_set_auth(nfs_context* nfs, AUTH* auth) {
    if (auth == nullptr) return;
    nfs->settings.set("sec", auth->is_anonymous ? "none" : "");
    if (!auth->is_anonymous) {
        nfs->settings.set("uid", auth->uid);
        nfs->settings.set("gid", auth->gid);
    }
    nfs->settings.set_groups(static_cast<uint32_t>(auth->groups.size()), auth->groups.data());
    delete auth;
}

void rpc_set_uid(rpc_context* rpc, int uid) {
    nfs_set_uid(context_of(rpc), uid);
}

void rpc_set_gid(rpc_context* rpc, int gid) {
    nfs_set_gid(context_of(rpc), gid);
}

void rpc_set_auxiliary_gids(rpc_context* rpc, uint32_t count, uint32_t* groups) {
    nfs_set_auxiliary_gids(context_of(rpc), count, groups);
}

void rpc_set_auth(rpc_context* rpc, AUTH* auth) {
    nfs_set_auth(context_of(rpc), auth);
}

AUTH* libnfs_authnone_create() {
    return new (std::nothrow) AUTH{.is_anonymous = true};
}

AUTH* libnfs_authunix_create(const char* /*host*/, uint32_t uid, uint32_t gid, uint32_t count,
                             uint32_t* groups) {
    try {
        return new AUTH{
            .uid = uid, .gid = gid, .groups = {groups, groups != nullptr ? groups + count : groups}};
    } catch (const std::bad_alloc&) {
        return nullptr;
    }
}

AUTH* libnfs_authunix_create_default() {
    return libnfs_authunix_create(nullptr, getuid(), getgid(), 0, nullptr);
}

void libnfs_auth_destroy(AUTH* auth) {
    delete auth;
}

void nfs_set_security(nfs_context* nfs, rpc_sec security) {
    nfs->settings.set("sec", std::array{"", "krb5", "krb5i", "krb5p"}[std::min(security, RPC_SEC_KRB5P)]);
}

void nfs_set_xprtsecurity(nfs_context* nfs, rpc_xprtsec security) {
    nfs->settings.set("xprtsec", std::array{"", "none", "tls", "mtls"}[std::min(security, RPC_XPRTSEC_MTLS)]);
}

void nfs_set_interface(nfs_context* nfs, const char* name) {
    nfs->settings.names_interface = name != nullptr && *name != '\0';
}

int nfs_set_version(nfs_context* nfs, int version) {
    if (version != 3 && version != 4) return nfs->fail(-1, "the NFS version must be 3 or 4");
    nfs->settings.set("version", version);
    return 0;
}

// libnfs's default, until one has been negotiated.
int nfs_get_version(nfs_context* nfs) {
    return nfs->setting("vers").starts_with('4') ? 4 : 3;
}

void nfs_set_nfsport(nfs_context* nfs, int port) {
    nfs->settings.set("nfsport", port);
}

void nfs_set_mountport(nfs_context* nfs, int port) {
    nfs->settings.set("mountport", port);
}

void nfs_set_autoreconnect(nfs_context* nfs, int attempts) {
    nfs->settings.set("max_reconnect_attempts", std::max(attempts, -1));
}

void nfs_set_retrans(nfs_context* nfs, int count) {
    nfs->settings.set("retrans", count);
}

void nfs_set_timeout(nfs_context* nfs, int milliseconds) {
    nfs->settings.timeout_ms = milliseconds > 0 ? milliseconds : -1;
    if (nfs->client != nullptr) nfsrdma_set_timeout(nfs->client, nfs->settings.timeout_ms);
}

int nfs_get_timeout(nfs_context* nfs) {
    return nfs->settings.timeout_ms;
}

void nfs_set_poll_timeout(nfs_context* nfs, int milliseconds) {
    nfs->settings.poll_timeout_ms = milliseconds;
}

int nfs_get_poll_timeout(nfs_context* nfs) {
    return nfs->settings.poll_timeout_ms;
}

void nfs_set_readmax(nfs_context* nfs, size_t size) {
    nfs->settings.set("rsize", static_cast<int64_t>(clamp_count(size)));
}

void nfs_set_writemax(nfs_context* nfs, size_t size) {
    nfs->settings.set("wsize", static_cast<int64_t>(clamp_count(size)));
}

void nfs_set_readdir_max_buffer_size(nfs_context* nfs, uint32_t /*names*/, uint32_t total) {
    nfs->settings.readdir_size = total;
}

size_t nfs_get_readdir_maxcount(nfs_context* nfs) {
    return nfs->settings.readdir_size;
}

// All zeros before the mount.
const sockaddr_storage* nfs_get_server_address(nfs_context* nfs) {
    const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    addrinfo* found = nullptr;
    nfs->server_address = {};
    if (nfs->is_mounted &&
        getaddrinfo(nfs->server.c_str(), nfs->setting("port").c_str(), &hints, &found) == 0) {
        std::memcpy(&nfs->server_address, found->ai_addr, found->ai_addrlen);
        freeaddrinfo(found);
    }
    return &nfs->server_address;
}

const char* nfs_get_server(nfs_context* nfs) {
    return nfs->server.c_str();
}

const char* nfs_get_export(nfs_context* nfs) {
    return nfs->exported.c_str();
}

uint16_t nfs_umask(nfs_context* nfs, uint16_t mask) {
    return std::exchange(nfs->settings.umask, mask);
}

void nfs_set_tcp_syncnt(nfs_context* /*nfs*/, int /*count*/) {}
void nfs_set_debug(nfs_context* /*nfs*/, int /*level*/) {}
void nfs_set_dircache(nfs_context* /*nfs*/, int /*enabled*/) {}
void nfs_set_auto_traverse_mounts(nfs_context* /*nfs*/, int /*enabled*/) {}
void nfs4_set_client_name(nfs_context* /*nfs*/, const char* /*name*/) {}
void nfs4_set_verifier(nfs_context* /*nfs*/, const char* /*verifier*/) {}

int nfs_set_hash_size(nfs_context* /*nfs*/, int /*size*/) {
    return 0;
}
