#include "lib/nfs3/orphaned_locks.hpp"

#include <sys/stat.h>

#include "lib/nfs3/convert.hpp"
#include "rpc/io/offload.hpp"

namespace nfsrdma::nfs3 {
namespace {

using namespace std::chrono_literals;

constexpr io::Duration unlock_patience = 10s;
constexpr io::Duration unlock_interval = 2s;
constexpr io::Duration farewell_patience = 2s;
// Every refused lock asks for a sweep, so each is followed by a rest of this many times its length.
constexpr int rest_per_sweep = 10;

// 0 without /proc.
uint64_t this_network_namespace() {
    struct stat status{};
    return stat("/proc/thread-self/ns/net", &status) == 0 ? status.st_ino : 0;
}

} // namespace

OrphanedLocks::OrphanedLocks(rpc::Environment& environment, rpc::Client& nfs, Options options)
    : environment_(environment),
      nfs_(nfs),
      options_(std::move(options)),
      network_namespace_(this_network_namespace()),
      journal_(environment),
      turn_(environment.loop, 1),
      stopping_(environment.loop),
      ending_(environment.loop, io::never),
      tasks_(environment.loop) {}

Result<JournalEntry> OrphanedLocks::record(const nlm::Link& link, const OpenContext& file, int32_t process) {
    return journal_.add({link.server(), link.source(), network_namespace_, rpc::machine_name(), process,
                         file.handle, file.credential->flavor(), file.credential->identity()});
}

void OrphanedLocks::adopt(JournalEntry entry, io::TimePoint doubt_ends) {
    adopted_.push_back({std::move(entry), doubt_ends});
    if (!std::exchange(is_unlocking_adopted_, true)) tasks_.spawn(keep_unlocking_adopted().under(&ending_));
}

bool OrphanedLocks::is_for_this_server(const LockRecord& record) {
    return std::ranges::any_of(nfs_.paths(), [&record](const rpc::Path& path) {
        return path.transport().peer().with_port(0) == record.server.with_port(0);
    });
}

// True if the server now holds nothing for the owner.
io::Task<bool> OrphanedLocks::unlock(Routes& routes, const LockRecord& record) {
    auto route = std::ranges::find_if(routes, [&record](const Route& each) {
        return each.server == record.server && each.source == record.source;
    });
    if (route == routes.end()) {
        auto link = std::make_unique<nlm::Link>(environment_, record.server, options_, [] {});
        link->bind_to(record.source);
        route = routes.insert(route, {record.server, record.source, std::move(link)});
    }
    if (!route->link || ending_.is_requested()) co_return false;

    const rpc::Credential credential(record.flavor, record.identity);
    const Caller caller{&credential, environment_.loop.now() + unlock_patience};
    const nlm::Question question{.action = nlm::Action::unlock,
                                 .range = nlm::Range::of(record.host, to_wire(record.file), record.process)};
    const Result<nlm::Answer> answer = co_await route->link->ask(question, caller);
    if (!answer) {
        route->link.reset();
        co_return false;
    }
    if (answer->status == nlm::Status::granted) {
        ++owners_unlocked_;
        co_return true;
    }
    // In another network, or at another port, the same address may be a server that never had the file.
    co_return answer->status == nlm::Status::stale_handle&& record.network_namespace ==
        network_namespace_&& record.server == route->link->server();
}

io::Task<void> OrphanedLocks::unlock_adopted() {
    Routes routes;
    for (auto orphan = adopted_.begin(); orphan != adopted_.end();) {
        const bool is_last = environment_.loop.now() >= orphan->doubt_ends;
        CO_ASSIGN(const bool is_free, co_await unlock(routes, orphan->entry.record));
        if (is_free && is_last) orphan->entry.erase();
        orphan = is_free && is_last ? adopted_.erase(orphan) : std::next(orphan);
    }
    co_return {};
}

io::Task<void> OrphanedLocks::unlock_dead_clients() {
    auto reading = io::offload<std::vector<JournalEntry>>(
        environment_.loop, [this] { return journal_.entries_of_dead_clients(); });
    CO_ASSIGN(const auto entries, co_await reading);
    Routes routes;
    for (const JournalEntry& entry : entries) {
        if (!is_for_this_server(entry.record)) continue;
        CO_ASSIGN(const bool is_free, co_await unlock(routes, entry.record));
        if (is_free) entry.erase();
    }
    co_return {};
}

io::Task<void> OrphanedLocks::sweep() {
    const auto turn = co_await turn_.acquire();
    const io::TimePoint began = environment_.loop.now();
    if (began < next_sweep_) co_return {};
    auto unlocking = unlock_dead_clients().under(&ending_);
    const Result<void> outcome = co_await unlocking;
    const io::TimePoint ended = environment_.loop.now();
    next_sweep_ = ended + (ended - began) * rest_per_sweep;
    co_return outcome;
}

io::Task<void> OrphanedLocks::keep_unlocking_adopted() {
    while (!adopted_.empty() && !ending_.is_requested()) {
        if (!must_stop_) co_await stopping_.wait_at_most(unlock_interval);
        (void)co_await unlock_adopted();
        if (must_stop_) break;
    }
    is_unlocking_adopted_ = false;
    co_return {};
}

io::Task<void> OrphanedLocks::stop() {
    must_stop_ = true;
    stopping_.notify_all();
    io::Timer limit(environment_.loop, io::Callback::to<&OrphanedLocks::abort>(this));
    limit.start_after(farewell_patience);
    (void)co_await tasks_.join();
    co_return {};
}

} // namespace nfsrdma::nfs3
