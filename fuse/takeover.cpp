// A connection's part in a change of daemons: coming to rest, and carrying on from a ledger.
#include <set>

#include "fuse/operations.hpp"

namespace nfsrdma::fuse {

void Connection::hold_locks() {
    backlog_.intake = Backlog::Intake::locks;
    for (Request& request : active_) request.hand_back();
}

// The hand-over may have been called off meanwhile.
void Connection::take_back(io::ConstBytes request, stored::Record unanswered) {
    backlog_.add(request, std::move(unanswered));
    if (backlog_.intake == Backlog::Intake::nothing) serve_backlog();
}

bool Connection::is_locking() const {
    return std::ranges::any_of(
        active_, [](const Request& request) { return is_lock_request(request.heading_.opcode); });
}

void Connection::serve_backlog_but_locks() {
    for (const Backlog::Item& item : backlog_.take_all_but_locks()) serve_copy(item.request);
}

void Connection::serve_backlog() {
    backlog_.intake = Backlog::Intake::nothing;
    for (const Backlog::Item& item : backlog_.take_all()) serve_copy(item.request);
}

void Connection::complete_ledger() {
    nodes.complete_ledger();
    backlog_.record_in(*superblock.environment.ledger);
}

// libfuse takes no other request until it has seen an INIT. The kernel knows none with this number, and drops
// the answers.
Result<void> Connection::inherit_kernel(const rpc::Heritage& heritage) {
    TRY_ASSIGN(const auto connections, heritage.all<stored::Connection>());
    if (connections.size() != 1) return rpc::Heritage::damaged();
    const stored::Connection& kept = connections.front();
    if (kept.root.value != superblock.root().handle)
        return Error(Layer::nfs, ESTALE, "the export's path now leads to another folder");
    superblock.is_synchronous = kept.is_synchronous;
    const fuse_in_header header{static_cast<uint32_t>(sizeof header + kept.offer.value.size()), FUSE_INIT,
                                UINT64_MAX};
    const std::string request =
        std::string(reinterpret_cast<const char*>(&header), sizeof header) + kept.offer.value;
    serve_copy(std::as_bytes(std::span(request)));
    return {};
}

Result<void> Connection::inherit_files(Takeover& takeover) {
    TRY_ASSIGN(vfs::Inherited inherited, vfs::take_over(superblock, takeover));
    std::set<const Inode*> expired;
    for (auto& [key, file] : inherited.files) {
        // The former daemon may have been about to take back pages that hold the wrong bytes.
        if (!takeover.is_planned && expired.insert(&file->inode()).second)
            superblock.kernel().expire_pages(file->inode());
        open_files[key] = std::make_shared<OpenHandle>(key, std::move(file));
    }
    for (const InodeRef& inode : inherited.damaged) {
        const std::optional<std::string> path = path_of(*inode);
        superblock.environment.warn(
            "data that was written to " +
            path.value_or("the file with inode " + std::to_string(inode_number(*inode))) +
            " and not committed was lost in the crash; its writers get EIO");
    }

    TRY_ASSIGN(const auto caches, takeover.heritage.all<stored::TicketCache>());
    for (const stored::TicketCache& kept : caches) {
        if (rpc::Ledger* ledger = superblock.environment.ledger;
            ledger != nullptr && open_files.contains(kept.open))
            open_files[kept.open]->tickets.store(*ledger, kept);
    }
    return {};
}

Result<void> Connection::inherit_listings(const rpc::Heritage& heritage) {
    TRY_ASSIGN(const auto pieces, heritage.all<stored::Cookies>());
    TRY_ASSIGN(const auto open, heritage.all<stored::Listing>());
    std::unordered_map<uint64_t, std::shared_ptr<Offsets>> offsets;
    for (const stored::Cookies& kept : pieces) {
        std::shared_ptr<Offsets>& whole = offsets[kept.key];
        if (!whole) whole = std::make_shared<Offsets>();
        whole->inherit(kept);
    }
    for (const stored::Listing& kept : open) {
        // It was released, and a daemon died before it could note that.
        const InodeRef directory = nodes.find(kept.node);
        if (!directory) continue;
        Listing& listing =
            *(listings[kept.key] = std::make_shared<Listing>(kept.key, directory, kept.user.credential()));
        listing.offsets = offsets[kept.offsets];
        listing.update_ledger(*directory);
    }
    return {};
}

Result<void> Connection::take_over(Takeover& takeover) {
    const rpc::Heritage& heritage = takeover.heritage;
    TRY(inherit_kernel(heritage));
    TRY(nodes.inherit(takeover));
    // Before the silly names, since a retry may be all that holds a removed file.
    TRY_ASSIGN(const auto retried, heritage.all<stored::Retry>());
    for (const stored::Retry& kept : retried) retries.inherit(kept);
    TRY(inherit_files(takeover));
    TRY(inherit_listings(heritage));
    superblock.environment.awaits_takeover = false;
    checks_ways = checks_ways || nodes.has_exposed_any();
    if (!takeover.is_planned) return {};
    TRY_ASSIGN(const auto requests, Backlog::left_in(heritage));
    for (const auto& request : requests) backlog_.add(request, record_unanswered(request));
    return {};
}

io::Task<void> Connection::release(uint64_t key) {
    listings.erase(key);
    const auto found = open_files.find(key);
    if (found != open_files.end()) (void)co_await close_file(*this, found->second);
    co_return {};
}

io::Task<void> Connection::finish_closes(std::span<const RequestStart> failed) {
    for (const RequestStart& request : failed) {
        const uint32_t opcode = request.header.opcode;
        const auto flushed = open_files.find(request.flush.fh);
        const LockOwner owner{request.flush.lock_owner};
        if (opcode == FUSE_FLUSH && flushed != open_files.end())
            (void)co_await vfs::release_locks(*flushed->second->file, owner);
        // Or else it may be an open, whose outcome the kernel has not had.
        const bool is_release = opcode == FUSE_RELEASE || opcode == FUSE_RELEASEDIR;
        const uint64_t key = is_release ? request.flush.fh : request.header.unique;
        (void)co_await release(key);
    }
    co_return {};
}

} // namespace nfsrdma::fuse
