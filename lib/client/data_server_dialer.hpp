// Connects to a data server as the mount has to its own: with its devices, its TLS and its security flavour.
#pragma once

#include "lib/io/paths.hpp"
#include "lib/pnfs/dialer.hpp"
#include "rpc/auth/auth.hpp"

namespace nfsrdma {

class DataServerDialer final : public pnfs::Dialer {
public:
    DataServerDialer(const Options& options, Paths& mounted, const gss::Auth& auth)
        : options_(options), mounted_(mounted), auth_(auth) {}

    io::Task<std::unique_ptr<pnfs::Connection>> dial(pnfs::Endpoint endpoint, Version version) override;
    size_t most_connections() const override;

private:
    Options options_for(const pnfs::Endpoint& endpoint, Version version) const;

    const Options& options_;
    Paths& mounted_;
    const gss::Auth& auth_;
};

} // namespace nfsrdma
