#include "lib/pnfs/data_servers.hpp"

#include <fmt/core.h>

namespace nfsrdma::pnfs {
namespace {

using namespace std::chrono_literals;

constexpr io::Duration idle_lifetime = 5min;
// A link that is never idle gives up its place after this long, if another waits for one.
constexpr io::Duration fair_turn = 500ms;
constexpr io::Duration first_backoff = 500ms;
constexpr io::Duration longest_backoff = 30s;
constexpr size_t most_endpoints = 8;
constexpr size_t most_data_servers = 4096;

} // namespace

// One link's life, from the wait for a place on.
struct DataServer::Tenancy {
    Tenancy(io::Loop& loop, DataServerRef of) : server(std::move(of)), changed(loop) {}
    // New calls join only such a one.
    bool is_current() const { return server->tenancy_.get() == this; }

    DataServerRef server;
    std::optional<Result<std::unique_ptr<Link>>> link; // unset while it connects
    size_t users = 0;                                  // also those who wait for that
    io::TimePoint opened, last_used;
    io::Condition changed;
};

bool is_callers_own(const Error& error, const io::Cancellation* cancellation) {
    return rpc::lacks_ticket(error) || (cancellation != nullptr && cancellation->is_requested());
}

DataServers::DataServers(rpc::Environment& environment, const Options& options, Dialer& dialer,
                         nfs4::Session& metadata)
    : environment_(environment),
      options_(options),
      dialer_(dialer),
      metadata_(metadata),
      places_(environment.loop, dialer.most_connections()),
      stopping_(environment.loop, io::never),
      keeping_(environment.loop) {}

Result<DataServerRef> DataServers::find_or_add(std::vector<Endpoint> endpoints, Version version) {
    const auto is_plain = [](const Endpoint& each) { return each.protocol == Protocol::rdma; };
    const bool uses_tls = options_.tls.mode != tls::Mode::none;
    if (uses_tls) std::erase_if(endpoints, is_plain);
    if (endpoints.empty()) {
        return Error(Layer::nfs, EPROTONOSUPPORT,
                     fmt::format("a data server has no address for {}", uses_tls ? "TLS" : "RDMA or TCP"));
    }
    // In the server's order otherwise.
    for (auto preferred_end = endpoints.begin(), each = preferred_end; each != endpoints.end(); ++each) {
        if (each->protocol == options_.protocol) std::rotate(preferred_end++, each, each + 1);
    }
    endpoints.resize(std::min(endpoints.size(), most_endpoints));

    const auto known = std::ranges::find_if(servers_, [&](const DataServerRef& server) {
        return server->version == version && server->endpoints == endpoints;
    });
    if (known != servers_.end()) return *known;
    if (servers_.size() >= most_data_servers)
        std::erase_if(servers_, [](const DataServerRef& server) { return server.use_count() == 1; });
    return servers_.emplace_back(std::make_shared<DataServer>(std::move(endpoints), version));
}

bool DataServers::is_down(const DataServerRef& server) {
    if (server->failure && environment_.loop.now() >= server->retry_at_ && !aborted_) tenancy_of(server);
    return server->failure.has_value();
}

DataServers::TenancyRef DataServers::tenancy_of(const DataServerRef& server) {
    if (server->tenancy_) return server->tenancy_;
    TenancyRef tenancy = server->tenancy_ = std::make_shared<Tenancy>(environment_.loop, server);
    keeping_.spawn(keep(tenancy).under(&stopping_));
    return tenancy;
}

io::Task<void> DataServers::keep(TenancyRef tenancy) {
    DataServer& server = *tenancy->server;
    const auto listed = tenancies_.insert(tenancies_.end(), tenancy);
    make_room();
    const auto place = co_await places_.acquire();
    tenancy->link.emplace(co_await open(server));
    const Result<std::unique_ptr<Link>>& link = *tenancy->link;
    tenancy->opened = tenancy->last_used = environment_.loop.now();
    link ? note_reached(server) : note_down(server, link.error());
    if (link && aborted_) (*link)->abort(*aborted_);
    tenancy->changed.notify_all();

    while (link && (tenancy->users > 0 || is_wanted(*tenancy)))
        co_await tenancy->changed.wait_until(tenancy->users > 0 ? environment_.loop.now() + idle_lifetime
                                                                : tenancy->last_used + idle_lifetime);
    retire(*tenancy);
    tenancies_.erase(listed);
    if (!link) co_return {};
    (void)co_await (*link)->close();
    // Its locked memory must be free before its place is.
    tenancy->link.emplace(Error(Layer::rpc, ESHUTDOWN));
    co_return {};
}

// Each client starts elsewhere among the best addresses, so that a cluster uses them all.
io::Task<std::unique_ptr<Link>> DataServers::open(DataServer& server) {
    std::vector<Endpoint> endpoints = server.endpoints;
    const auto best = std::ranges::count(endpoints, endpoints.front().protocol, &Endpoint::protocol);
    std::rotate(endpoints.begin(), endpoints.begin() + environment_.random.next() % best,
                endpoints.begin() + best);
    Result<std::unique_ptr<Link>> link = aborted_.value_or(Error(Layer::rpc, ENOTCONN));
    for (const Endpoint& endpoint : endpoints) {
        if (link || aborted_) break;
        server.latest = endpoint;
        link =
            co_await Link::open(dialer_, metadata_, endpoint, server.version, options_.retry.connect_timeout);
    }
    co_return link;
}

bool DataServers::is_wanted(const Tenancy& tenancy) const {
    return tenancy.is_current() && !places_.has_waiters() && !stopping_.is_requested() &&
           environment_.loop.now() < tenancy.last_used + idle_lifetime;
}

void DataServers::make_room() {
    if (!places_.would_wait(1)) return;
    Tenancy* idlest = nullptr;
    for (const TenancyRef& each : tenancies_) {
        if (each->link && each->is_current() && each->users == 0 &&
            (idlest == nullptr || each->last_used < idlest->last_used))
            idlest = each.get();
    }
    if (idlest != nullptr) retire(*idlest);
}

void DataServers::release(Tenancy& tenancy) {
    --tenancy.users;
    tenancy.last_used = environment_.loop.recently();
    if (places_.has_waiters() && tenancy.link && tenancy.last_used > tenancy.opened + fair_turn)
        retire(tenancy);
    if (tenancy.users == 0 && !is_wanted(tenancy)) tenancy.changed.notify_all();
}

// It ends when its calls have.
void DataServers::retire(Tenancy& tenancy) {
    if (tenancy.is_current()) tenancy.server->tenancy_.reset();
    tenancy.changed.notify_all();
}

void DataServers::note_reached(DataServer& server) {
    if (std::exchange(server.failure, std::nullopt))
        environment_.warn("data server " + server.name() + " OK");
    server.was_ever_reached = true;
    const bool is_slower = options_.protocol == Protocol::rdma && server.latest.protocol == Protocol::tcp;
    if (!std::exchange(server.is_known_as_slower_, is_slower) && is_slower) {
        const bool has_rdma = server.endpoints.front().protocol == Protocol::rdma;
        environment_.warn(fmt::format("data server {} is reached over TCP, since it {} for RDMA",
                                      server.name(),
                                      has_rdma ? "does not answer at its address" : "has no address"));
    }
}

void DataServers::note_down(DataServer& server, const Error& error) {
    if (!server.failure) {
        ++server.outages;
        if (!stopping_.is_requested())
            environment_.warn(fmt::format("data server {} is down: {}", server.name(), error.message()));
    }
    server.failure = error;
    server.backoff_ = std::clamp(server.backoff_ * 2, first_backoff, longest_backoff);
    server.retry_at_ = environment_.loop.now() + server.backoff_;
}

// A session that was left idle expires, which is no failure of the server's.
template <class Reply, class Call>
io::Task<Reply> DataServers::run(DataServerRef server, Call call) {
    const io::Cancellation* cancellation = co_await io::CurrentCancellation();
    for (bool is_first = true;; is_first = false) {
        if (aborted_) co_return *aborted_;
        const TenancyRef tenancy = tenancy_of(server);
        ++tenancy->users;
        ++server->calls;
        Result<void> ready;
        while (ready && !tenancy->link) ready = co_await tenancy->changed.wait_unless_cancelled();
        if (ready && !*tenancy->link)
            ready = Error(Layer::transport, EHOSTDOWN, tenancy->link->error().message());
        Link* link = ready ? tenancy->link->value().get() : nullptr;
        Result<Reply> reply = ready ? Result<Reply>() : ready.error();
        if (ready) {
            auto calling = call(*link);
            reply = co_await calling;
        }
        // A server that is busy with one file is not down.
        if (!reply && reply.error().layer() == Layer::rpc && reply.error().code() == EBUSY)
            reply = nfs4::error_of(nfs4::Status::delay);
        const bool has_lost_session = !reply && ready && link->has_lost_session();
        if (reply) server->backoff_ = {};
        if (has_lost_session) retire(*tenancy);
        if (!reply && ready && reply.error().layer() != Layer::nfs && tenancy->is_current() &&
            !is_callers_own(reply.error(), cancellation)) {
            note_down(*server, reply.error());
            retire(*tenancy);
        }
        --server->calls;
        release(*tenancy);
        if (!has_lost_session || !is_first) co_return reply;
    }
}

io::Task<ReadReply> DataServers::read(DataServerRef server, Target target, io::Payload destination) {
    return run<ReadReply>(std::move(server), [=](Link& link) { return link.read(target, destination); });
}

io::Task<WriteReply> DataServers::write(DataServerRef server, Target target, io::Payload source,
                                        Stability stability) {
    return run<WriteReply>(std::move(server),
                           [=](Link& link) { return link.write(target, source, stability); });
}

io::Task<Verifier> DataServers::commit(DataServerRef server, Target target) {
    return run<Verifier>(std::move(server), [=](Link& link) { return link.commit(target); });
}

void DataServers::abort(const Error& reason) {
    aborted_ = reason;
    stopping_.expire();
    for (const TenancyRef& tenancy : tenancies_) {
        if (tenancy->link && *tenancy->link) (**tenancy->link)->abort(reason);
        tenancy->changed.notify_all();
    }
}

io::Task<void> DataServers::stop() {
    stopping_.expire();
    for (const TenancyRef& tenancy : tenancies_) tenancy->changed.notify_all();
    const Result<void> stopped = co_await keeping_.join();
    abort(Error(Layer::rpc, ESHUTDOWN, "the export was unmounted"));
    co_return stopped;
}

} // namespace nfsrdma::pnfs
