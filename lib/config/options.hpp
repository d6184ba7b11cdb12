// Everything a user can ask for, from a source and any number of option strings.
#pragma once

#include <sys/socket.h>

#include <array>
#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "rpc/auth/settings.hpp"
#include "rpc/credential.hpp"
#include "rpc/reserved_port.hpp"
#include "rpc/retry_policy.hpp"
#include "rpc/tls/settings.hpp"
#include "xprtrdma/settings.hpp"

namespace nfsrdma {

enum class Protocol : uint8_t { rdma, tcp };
enum class ProviderName : uint8_t { automatic, verbs, iwarp };

// In the order in which they are tried.
enum class Version : uint8_t { v4_2, v4_1, v4_0, v3 };

inline const char* name_of(Version version) {
    return std::array{"4.2", "4.1", "4.0", "3"}.at(static_cast<size_t>(version));
}

inline constexpr uint16_t nfs_tcp_port = 2049;

inline constexpr size_t largest_transfer = size_t{1} << 20;

// How long attributes are trusted: `least` after a change, and up to `most` while none is seen.
struct Lifetimes {
    std::chrono::seconds least;
    std::chrono::seconds most;
};

enum class LookupCache : uint8_t { none, positive, all };

// What only a mounted file system needs. The library accepts these and has no use for them.
struct MountOptions {
    // Those of mount(2)'s flags that an option has turned on, and off. `ro` and `sync` are not among them.
    unsigned long flags_on = 0;
    unsigned long flags_off = 0;
    std::map<std::string, std::string> labels; // SELinux's, by the name of their option
    std::optional<bool> allow_other;           // unset: if root mounts, and not for one identity
    bool auto_unmount = false;
    uint32_t max_crashes = 3; // in a minute
    bool chooses_threads = true;
    bool io_uring = false;

    bool server_locks = true;
    bool local_flocks = false;
    bool local_range_locks = false;

    bool cache_attributes = true;
    bool close_to_open = true;
    bool readdirplus = true;
    bool always_readdirplus = false;
    LookupCache lookup_cache = LookupCache::all;
    Lifetimes file_attributes{std::chrono::seconds(3), std::chrono::seconds(60)};
    Lifetimes directory_attributes{std::chrono::seconds(30), std::chrono::seconds(60)};

    bool foreground = false;
    bool retry_in_background = false;
    std::optional<std::chrono::minutes> retry_for;
};

struct Options {
    std::string host;
    std::string path;

    Protocol protocol = Protocol::rdma;
    bool names_protocol = false;
    int address_family = AF_UNSPEC;
    std::optional<uint8_t> type_of_service;
    uint16_t port = 0;                 // 0: the protocol's own
    std::optional<size_t> connections; // unset: one for each address
    std::vector<io::Address> remote_addresses;
    bool uses_every_address = false; // that the host name has
    std::vector<io::Address> local_addresses;
    ProviderName provider = ProviderName::automatic;
    bool crc = true;
    rdma::Settings rdma;
    rpc::ReservedPort reserved_port = rpc::ReservedPort::if_permitted;
    rpc::RetryPolicy retry;
    std::optional<std::chrono::microseconds> busy_poll; // unset: as suits the machine
    std::chrono::microseconds coalescing{500};

    std::vector<Version> versions{Version::v4_2, Version::v4_1, Version::v4_0, Version::v3};
    bool backchannel = true;
    bool pnfs = true;
    std::string domain; // of NFSv4's owner names; empty: this host's

    std::string mount_host;
    uint16_t mount_port = 0; // 0: ask rpcbind
    bool mount_over_udp = false;
    uint16_t nlm_port = 0; // 0: ask rpcbind
    bool acl = true;       // whether version 3 uses NFSACL

    rpc::AuthFlavors flavors; // empty: any
    // No option sets it. In place of those, on the way to the export, for a daemon that takes a mount over.
    std::optional<rpc::AuthFlavor> flavor_of_export;
    gss::Settings kerberos;
    tls::Settings tls;
    std::optional<uint32_t> uid;
    std::optional<uint32_t> gid;

    bool read_only = false;
    bool synchronous = false;
    std::optional<bool> gather; // unset: a mount does, and the library does not
    bool silly_rename = true;
    size_t rsize = largest_transfer;
    size_t wsize = largest_transfer;
    size_t max_dirty = size_t{64} << 20;

    MountOptions mount;
    // Options that were accepted but do nothing, which the user should be told.
    std::vector<std::string> warnings;

    bool is_anonymous() const { return flavors == rpc::AuthFlavors{rpc::AuthFlavor::none}; }
    uint16_t effective_port() const;
    // "server:/export"
    std::string source() const;
};

// `source` is server:/export or an nfs:// URL. `list` holds options between commas, and overrides
// the URL's. With `sloppy`, unknown options are warnings.
Result<Options> parse_options(std::string_view source, std::string_view list, bool sloppy = false);

bool asks_for_remount(std::string_view list);
// The same for a remount, whose list may come from the mount table. Options that it leaves out are as in
// `running`.
Result<Options> parse_remount_options(Options running, std::string_view source, std::string_view list,
                                      bool sloppy);

} // namespace nfsrdma
