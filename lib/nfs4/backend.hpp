// NFS versions 4.0 to 4.2 behind the backend interface.
#pragma once

#include "lib/config/options.hpp"
#include "lib/proto/backend.hpp"
#include "rpc/auth/negotiation.hpp"

namespace nfsrdma::nfs4 {

// Where a referral leads.
struct Location {
    std::string host;  // empty for the server that refers
    uint16_t port = 0; // 0: the protocol's own
    std::string path;
    bool operator==(const Location&) const = default;
};
using Locations = std::vector<Location>;

// From walk(), it means that the first name is a referral.
bool is_moved(const Error& error);
// The same, or else that it is an export which refuses this security flavour.
bool is_junction(const Error& error);

// What a client id under another flavour starts from, since the folders above may refuse that one.
struct Foothold {
    Entry top;
    io::Duration lease{};
    Entry from;
    std::string path; // from there to the export
    rpc::AuthFlavors offered;
    const rpc::Credential* user = nullptr; // who may go that way
};

// An address may end in the two bytes of a port (RFC 8881, section 11.16). Otherwise the port is 0.
Location server_in(const std::string& text);

class MetadataServer;

class ReferringBackend : public Backend {
public:
    // In the server's order of preference.
    virtual io::Task<Locations> read_referral(Caller caller, const Place& referral) = 0;
    virtual io::Task<Foothold> read_security(Caller caller, const Place& place) = 0;
    // `path` is from the server's top. If a referral lies on the way, this fails and fills `elsewhere`.
    virtual io::Task<Entry> find_export(Caller caller, const std::string& path, Locations& elsewhere) = 0;
    // Null unless pNFS is wanted and the server has it.
    virtual MetadataServer* as_metadata_server() = 0;
};

struct Referred {
    ReferredServer as{};
    std::optional<Foothold> foothold; // in place of the options' path
    Locations elsewhere;              // see find_export()
};

// Gets a client id and walks to the export. EPROTONOSUPPORT means that the server lacks this version.
// `client` is connected, and outlives the backend. Without `security`, it keeps its flavour.
io::Task<std::unique_ptr<Backend>> mount(rpc::Environment& environment, rpc::Client& client,
                                         const Options& options, rpc::SharedCredential credential,
                                         uint32_t minor_version, io::TimePoint deadline,
                                         Referred* referred = nullptr, gss::Negotiation* security = nullptr);

} // namespace nfsrdma::nfs4
