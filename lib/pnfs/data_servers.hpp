// The data servers that layouts name. A link to one is made when a call needs it, is shared by all files, and
// ends when it is idle or its place is wanted.
#pragma once

#include <list>

#include "lib/pnfs/link.hpp"

namespace nfsrdma::pnfs {

struct DataServer : io::NonMovable {
    DataServer(std::vector<Endpoint> ways, Version spoken)
        : endpoints(std::move(ways)), version(spoken), latest(endpoints.front()) {}
    std::string name() const { return latest.address.to_string(); }

    const std::vector<Endpoint> endpoints; // those with the mount's own protocol first
    const Version version;
    Endpoint latest;              // that was tried
    std::optional<Error> failure; // while it is down
    uint64_t outages = 0;
    bool was_ever_reached = false;
    size_t calls = 0; // under way

private:
    friend class DataServers;
    struct Tenancy;
    std::shared_ptr<Tenancy> tenancy_;
    io::TimePoint retry_at_;
    io::Duration backoff_{};
    bool is_known_as_slower_ = false;
};
using DataServerRef = std::shared_ptr<DataServer>;

class DataServers : io::NonMovable {
public:
    DataServers(rpc::Environment& environment, const Options& options, Dialer& dialer,
                nfs4::Session& metadata);

    // EPROTONOSUPPORT if the mount may use none of these.
    Result<DataServerRef> find_or_add(std::vector<Endpoint> endpoints, Version version);
    // Now and then this starts an attempt to reach one that is down, which no call waits for.
    bool is_down(const DataServerRef& server);

    // An error from below NFS marks the server as down, unless it is the caller's own.
    io::Task<ReadReply> read(DataServerRef server, Target target, io::Payload destination);
    io::Task<WriteReply> write(DataServerRef server, Target target, io::Payload source, Stability stability);
    io::Task<Verifier> commit(DataServerRef server, Target target);

    // Fails every call, now and later.
    void abort(const Error& reason);
    // It must end before this is destroyed.
    io::Task<void> stop();

private:
    using Tenancy = DataServer::Tenancy;
    using TenancyRef = std::shared_ptr<Tenancy>;

    template <class Reply, class Call>
    io::Task<Reply> run(DataServerRef server, Call call);
    TenancyRef tenancy_of(const DataServerRef& server);
    io::Task<void> keep(TenancyRef tenancy);
    io::Task<std::unique_ptr<Link>> open(DataServer& server);
    bool is_wanted(const Tenancy& tenancy) const;
    void make_room();
    void release(Tenancy& tenancy);
    static void retire(Tenancy& tenancy);
    void note_reached(DataServer& server);
    void note_down(DataServer& server, const Error& error);

    rpc::Environment& environment_;
    const Options& options_;
    Dialer& dialer_;
    nfs4::Session& metadata_;
    std::vector<DataServerRef> servers_;
    std::list<TenancyRef> tenancies_;
    io::Semaphore places_;
    std::optional<Error> aborted_;
    io::Cancellation stopping_;
    io::TaskGroup keeping_;
};

// A cancellation, or the lack of a ticket, says nothing of the server.
bool is_callers_own(const Error& error, const io::Cancellation* cancellation);

} // namespace nfsrdma::pnfs
