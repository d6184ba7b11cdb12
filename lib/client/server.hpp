// One server: the paths to it, and the version of NFS that it speaks.
#pragma once

#include "lib/io/paths.hpp"
#include "lib/nfs4/backend.hpp"

namespace nfsrdma {

namespace pnfs {
class Dialer;
class Layouts;
} // namespace pnfs

// Even a hard mount gives up before it is mounted.
inline constexpr std::chrono::seconds mount_patience{60};

// It blocks.
Result<std::vector<io::Address>> resolve_server(const std::string& host, const Options& options);

// Once attach() has succeeded, leave() must end before it is destroyed.
class Server : io::NonMovable {
public:
    Server(rpc::Environment& environment, Options asked, rpc::SharedCredential credential);
    ~Server();

    // Ends only once the export has answered. The error is one line, with the cause and the remedy.
    io::Task<void> attach(nfs4::Referred& referred);
    // After the backend's unmount(), and before it is destroyed.
    io::Task<void> leave() { return auth_->stop(); }
    // Makes every call fail, now and later.
    void abort(const Error& reason);

    const Servers& addresses() const { return addresses_; }
    rpc::Client& client() const { return paths_->client(); }
    const gss::Auth& auth() const { return *auth_; }
    Backend& backend() const { return *backend_; }
    Version version() const { return version_; }
    // Unless the version is 3.
    nfs4::ReferringBackend& referring() const { return static_cast<nfs4::ReferringBackend&>(*backend_); }

    Options options;

private:
    io::Task<void> connect_to_tcp_port();
    io::Task<void> connect();
    io::Task<void> connect_to(std::span<const io::Address> servers);
    io::Task<std::unique_ptr<Backend>> negotiate(nfs4::Referred& referred);

    rpc::Environment& environment_;
    rpc::SharedCredential credential_;
    Servers addresses_;
    std::unique_ptr<Paths> paths_;
    std::unique_ptr<gss::Auth> auth_;
    std::unique_ptr<Backend> backend_;
    std::unique_ptr<pnfs::Dialer> dialer_; // these two are null without pNFS
    std::unique_ptr<pnfs::Layouts> layouts_;
    Version version_ = Version::v3;
    std::optional<Error> aborted_;
};

} // namespace nfsrdma
