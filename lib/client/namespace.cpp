#include "lib/client/namespace.hpp"

#include <fmt/core.h>

#include "lib/client/itinerary.hpp"
#include "lib/proto/channel_ops.hpp"
#include "lib/proto/takeover.hpp"

namespace nfsrdma {
namespace {

constexpr unsigned max_depth = 8;
constexpr size_t max_members = 32;
constexpr std::chrono::seconds junction_lifetime{60};

template <class T>
io::Task<T> across_servers() {
    co_return Error(Layer::nfs, EXDEV);
}

io::Task<void> unmount_and_leave(Server& server) {
    (void)co_await server.backend().unmount();
    co_return co_await server.leave();
}

} // namespace

void Namespace::use_inodes(InodeTable& inodes) {
    Backend::use_inodes(inodes);
    first_.use_inodes(inodes);
}

void Namespace::abort(const Error& reason) {
    aborted_ = reason;
    for (const Member& member : members_) {
        if (member.server) member.server->abort(reason);
    }
}

io::Task<void> Namespace::unmount() {
    io::TaskGroup farewells(environment_.loop);
    for (const Member& member : members_) {
        if (member.is_attached) farewells.spawn(unmount_and_leave(*member.server));
    }
    const Result<void> outcome = co_await first_.unmount();
    (void)co_await farewells.join();
    co_return outcome;
}

io::Task<Walked> Namespace::walk(Caller caller, const FileHandle& directory,
                                 std::span<const std::string> names) {
    const Result<Walked> walked = co_await backend_of(directory).walk(caller, directory, names);
    if (walked || !nfs4::is_junction(walked.error())) co_return walked;
    const Place place{directory, names.front()};
    CO_ASSIGN(const Entry root, co_await cross(caller, place, nfs4::is_moved(walked.error())));
    co_return Walked{root, 1};
}

io::Task<Entry> Namespace::entry_of(Caller caller, FileHandle handle) {
    CO_ASSIGN(const Attributes attributes, co_await get_attributes(caller, handle));
    co_return Entry{handle, attributes};
}

io::Task<Entry> Namespace::lookup_parent(Caller caller, const FileHandle& directory) {
    const auto junction = std::ranges::find(junctions_, directory, &Junction::root);
    if (junction != junctions_.end()) return entry_of(caller, junction->place.directory);
    return backend_of(directory).lookup_parent(caller, directory);
}

io::Task<Entry> Namespace::cross(Caller caller, const Place& place, bool is_referral) {
    const auto known = std::ranges::find(junctions_, place, &Junction::place);
    if (known != junctions_.end() && environment_.loop.now() < known->expiry) {
        const Result<Entry> root = co_await entry_of(caller, known->root);
        if (root || root.error().layer() != Layer::nfs) co_return root;
    }
    const FileHandle& from = place.directory;
    const unsigned depth = from.server == ReferredServer::none ? 1 : member_of(from).key.depth + 1;
    if (depth > max_depth)
        co_return Error(Layer::nfs, ELOOP, fmt::format("the path crosses more than {} referrals", max_depth));
    auto crossing = is_referral ? follow(caller, place, depth) : change_flavor(caller, place, depth);
    CO_ASSIGN(const Entry root, co_await crossing);
    if (Member& member = members_[static_cast<size_t>(root.handle.server) - 1];
        environment_.ledger != nullptr && !member.record) {
        member.record.store(*environment_.ledger, stored::Junction{root.handle.server,
                                                                   {from},
                                                                   {place.name},
                                                                   is_referral,
                                                                   stored::User::of(*caller.credential),
                                                                   {member.key.host},
                                                                   member.key.port});
    }
    std::erase_if(junctions_, [&](const Junction& junction) { return junction.place == place; });
    junctions_.push_back({place, root.handle, environment_.loop.now() + junction_lifetime});
    co_return root;
}

io::Task<Entry> Namespace::change_flavor(Caller caller, const Place& place, unsigned depth) {
    const Server& above = server_of(place.directory);
    nfs4::Referred referred;
    CO_ASSIGN(referred.foothold, co_await above.referring().read_security(caller, place));
    Options options = above.options;
    options.versions = {above.version()};
    co_return co_await visit(caller, options, depth, referred);
}

io::Task<Entry> Namespace::follow(Caller caller, const Place& referral, unsigned depth) {
    const io::Cancellation* cancellation = co_await io::CurrentCancellation();
    const FileHandle& from = referral.directory;
    CO_ASSIGN(const nfs4::Locations locations,
              co_await server_of(from).referring().read_referral(caller, referral));
    Itinerary itinerary;
    itinerary.add(server_of(from).options, locations);
    for (std::optional<Options> next = itinerary.next(); next; next = itinerary.next()) {
        nfs4::Referred referred;
        const Result<Entry> root = co_await visit(caller, *next, depth, referred);
        if (root) co_return root;
        if (cancellation != nullptr && cancellation->is_requested()) co_return cancellation->reason();
        if (referred.elsewhere.empty()) itinerary.note_failure(root.error());
        itinerary.add(*next, referred.elsewhere);
    }
    // A program on a mount gets only the number.
    const Error failure = itinerary.failure();
    environment_.warn(failure.prefixed(referral.name).message());
    co_return failure;
}

io::Task<Entry> Namespace::visit(Caller caller, const Options& options, unsigned depth,
                                 nfs4::Referred& referred) {
    const Member::Key key{options.host, options.port, depth,
                          referred.foothold ? referred.foothold->offered : rpc::AuthFlavors()};
    auto place = std::ranges::find(members_, key, &Member::key);
    if (place == members_.end()) place = std::ranges::find_if(members_, &Member::is_vacant);
    const size_t index = inherited_ != nullptr ? static_cast<size_t>(inherited_->server) - 1
                                               : static_cast<size_t>(place - members_.begin());
    if (index == max_members)
        co_return Error(Layer::usage, EMFILE,
                        fmt::format("referrals have led to {} servers already", max_members));
    if (index == members_.size()) members_.emplace_back(environment_.loop, key);
    Member& member = members_[index];
    member.key = key;
    if (!member.is_attached) {
        CO_ASSIGN(const auto turn, co_await member.turn.acquire_unless_cancelled());
        if (aborted_) co_return *aborted_;
        if (!member.is_attached) {
            member.server = std::make_unique<Server>(environment_, options, credential_);
            referred.as = static_cast<ReferredServer>(index + 1);
            Result<void> attached = co_await member.server->attach(referred);
            // Handles and locks mean nothing at another location (RFC 8881, section 11.11). It had to be
            // asked all the same, since it might have referred onwards.
            if (attached && inherited_ != nullptr &&
                (key.host != inherited_->host.value || key.port != inherited_->port)) {
                (void)co_await unmount_and_leave(*member.server);
                attached = Error(Layer::nfs, ESTALE, "the open files are on " + inherited_->host.value);
            }
            if (!attached) member.server.reset();
            CO_TRY(attached);
            member.server->backend().use_inodes(*inodes());
            member.is_attached = true;
            co_return member.server->backend().root();
        }
    }
    if (const auto& foothold = referred.foothold)
        co_return co_await member.server->backend().lookup(caller, foothold->from.handle, foothold->path);
    const Caller mounter{credential_.get(), caller.deadline};
    CO_ASSIGN(const Entry root,
              co_await member.server->referring().find_export(mounter, options.path, referred.elsewhere));
    if (root.attributes.type != FileType::directory)
        co_return Error(Layer::usage, ENOTDIR).prefixed(options.source());
    co_return root;
}

// The handles that the kernel's inodes stand for have their server's number, so each must get the same again.
io::Task<void> Namespace::cross_again(const stored::Junction& kept, rpc::SharedCredential user) {
    const auto number = static_cast<size_t>(kept.server);
    const auto above = static_cast<size_t>(kept.directory.value.server);
    if (number == 0 || number > max_members || above > members_.size()) co_return rpc::Heritage::damaged();
    while (members_.size() < number) members_.emplace_back(environment_.loop, Member::Key());
    members_[number - 1].is_inherited = true;
    if (members_[number - 1].is_attached) co_return {};
    if (above > 0 && !members_[above - 1].is_attached) co_return Error(Layer::nfs, ESTALE);
    const Caller caller{user.get(), environment_.loop.now() + mount_patience};
    const Place place{kept.directory.value, kept.name.value};
    inherited_ = &kept;
    const Result<Entry> root = co_await cross(caller, place, kept.is_referral);
    inherited_ = nullptr;
    co_return root ? Result<void>() : root.error();
}

// A server is waited for, or an upgrade refused, only for the sake of files that are open there.
io::Task<void> Namespace::prepare_takeover(Takeover& takeover) {
    CO_ASSIGN(const auto crossed, takeover.heritage.all<stored::Junction>());
    CO_ASSIGN(const auto files, takeover.heritage.all<stored::OpenFile>());
    for (const stored::Junction& kept : crossed) {
        if (takeover.lost_servers.contains(kept.server)) continue;
        const auto open = std::ranges::find(
            files, kept.server, [](const stored::OpenFile& file) { return file.handle.value.server; });
        const bool is_in_use = open != files.end();
        const rpc::SharedCredential user = is_in_use ? open->user.credential() : kept.user.credential();
        const Result<void> reached = co_await cross_again(kept, user);
        if (reached) continue;
        const Error error = reached.error().prefixed("cannot reach what is behind " + kept.name.value);
        const bool may_pass = error.layer() == Layer::transport || error.code() == ETIMEDOUT;
        if (is_in_use && (takeover.is_planned || may_pass)) co_return error;
        environment_.warn(error.message() + "; programs that are in there get ESTALE");
        takeover.lost_servers.insert(kept.server);
    }
    for (const Member& member : members_) {
        if (member.is_attached) CO_TRY(co_await member.server->backend().prepare_takeover(takeover));
    }
    co_return co_await first_.prepare_takeover(takeover);
}

Result<void> Namespace::take_over(const Takeover& takeover) {
    for (const Member& member : members_) {
        if (member.is_attached) TRY(member.server->backend().take_over(takeover));
    }
    return first_.take_over(takeover);
}

io::Task<void> Namespace::rename(Caller caller, const FileHandle& from_directory,
                                 const std::string& from_name, const FileHandle& to_directory,
                                 const std::string& to_name, Victim victim) {
    if (from_directory.server != to_directory.server) return across_servers<void>();
    return backend_of(to_directory).rename(caller, from_directory, from_name, to_directory, to_name, victim);
}

io::Task<Attributes> Namespace::link(Caller caller, const FileHandle& handle, const FileHandle& directory,
                                     const std::string& name) {
    if (handle.server != directory.server) return across_servers<Attributes>();
    return backend_of(handle).link(caller, handle, directory, name);
}

io::Task<WriteReply> Namespace::copy(OpenContext& from, OpenContext& to, CopyRange range) {
    if (from.handle.server != to.handle.server) return across_servers<WriteReply>();
    return extensions_of(to.handle).copy(from, to, range);
}

io::Task<void> Namespace::clone(OpenContext& from, OpenContext& to, CopyRange range) {
    if (from.handle.server != to.handle.server) return across_servers<void>();
    return extensions_of(to.handle).clone(from, to, range);
}

// A server with lower limits than the first does less, and is asked for the rest.
io::Task<ReadReply> Namespace::read(OpenContext& file, uint64_t offset, io::Payload destination) {
    if (file.handle.server == ReferredServer::none) return first_.read(file, offset, destination);
    Backend& backend = backend_of(file.handle);
    return backend.read(file, offset,
                        destination.sub(0, std::min(destination.size(), backend.limits().max_read)));
}

io::Task<WriteReply> Namespace::write(OpenContext& file, uint64_t offset, io::Payload source,
                                      Stability stability) {
    Backend& backend = backend_of(file.handle);
    return backend.write(file, offset, source.sub(0, std::min(source.size(), backend.limits().max_write)),
                         stability);
}

std::unique_ptr<ChannelOps> Namespace::make_channel_ops(rpc::Client& client) {
    return first_.make_channel_ops(client);
}

// Workers are connected only to the first.
std::optional<IoTarget> Namespace::target_for(const OpenContext& file) const {
    return file.handle.server == ReferredServer::none ? first_.target_for(file) : std::nullopt;
}

} // namespace nfsrdma
