// Looking names up, and forgetting them.
#include "fuse/operations.hpp"
#include "fuse/permissions.hpp"

namespace nfsrdma::fuse {
namespace {

// The kernel asks alike for a path's step and before an exclusive create, which should see no
// cache. So only a directory on the way to something is answered from ours, and only briefly.
constexpr std::chrono::seconds longest_own_trust{1};

NodeRef recent_step(Volume& volume, Node& directory, const std::string& name) {
    const Name* known = directory.child(name);
    if (known == nullptr || known->target == nullptr || known->target->children.empty()) return nullptr;
    const bool is_recent =
        volume.environment.loop.now() < known->confirmed + std::min(directory.lifetime, longest_own_trust);
    const bool may_cache = volume.options.lookup_cache != LookupCache::none && volume.guards_names(directory);
    return is_recent && may_cache ? known->target->shared_from_this() : nullptr;
}

// A server that still holds a removed directory finds nothing in it, and does not call its handle stale. So
// when a known name has vanished, its directory is checked.
io::Task<void> check_still_there(Request& request, Node& directory, const std::string& vanished) {
    Volume& volume = request.volume;
    const Name* known = directory.child(vanished);
    if (known != nullptr && known->target != nullptr) {
        const Caller caller = request.caller();
        const Moment asked = volume.files().now();
        CO_ASSIGN(const Attributes attributes,
                  co_await volume.backend().get_attributes(caller, directory.handle));
        volume.learn_aside(directory, attributes, asked);
    }
    if (directory.has_lost_last_link) co_return send_back();
    co_return {};
}

io::Task<void> reply_after_checks(Request& request, Node& directory, const std::string& name,
                                  const Entry& found, Moment asked) {
    Volume& volume = request.volume;
    const NodeRef node = volume.nodes.find_or_add(found);
    if (node->is_special()) {
        volume.learn(*node, found.attributes, asked);
        CO_TRY(co_await check_special_file(request, node));
    }
    volume.retries.note_found(request.sender.thread, node);
    reply_found(request, directory, name, found, asked);
    co_return {};
}

io::Task<void> look_up(Request& request, NodeRef directory, std::string name) {
    Volume& volume = request.volume;
    CO_TRY(check_name(name));
    ++directory->names_asked_for;
    // The kernel asks again for a name that it has without locking its directory.
    CO_ASSIGN(const auto guard, co_await volume.files().name_locks().to_look(directory->handle, name));

    const NodeRef step = recent_step(volume, *directory, name);
    if (step && !volume.retries.is_retrying(request.sender.thread)) {
        CO_ASSIGN(const bool is_allowed, co_await volume.may_search(*directory, request.credential()));
        if (is_allowed) {
            request.reply_entry(*step, {.ino = volume.nodes.id_of(*step), .attr = volume.status_of(*step)});
            co_return {};
        }
    }

    const Caller caller = request.caller();
    const Moment asked = volume.files().now();
    const Result<Entry> found = co_await volume.backend().lookup(caller, directory->handle, name);
    if (volume.is_shared && (found || found.error().code() == ENOENT))
        volume.note_searched(*directory, request.credential(), asked);
    if (found) co_return co_await reply_after_checks(request, *directory, name, *found, asked);
    volume.retries.end(request.sender.thread);
    if (found.error().code() != ENOENT) co_return found.error();
    CO_TRY(co_await check_still_there(request, *directory, name));
    const fuse_entry_param absent = volume.describe_absent(*directory, name, asked);
    request.reply(fuse_reply_entry, &absent);
    co_return {};
}

} // namespace

void reply_found(Request& request, Node& directory, const std::string& name, const Entry& found,
                 Moment asked) {
    const NodeRef node = request.volume.nodes.find_or_add(found);
    request.reply_entry(*node, request.volume.describe(directory, name, *node, found.attributes, asked));
}

void add_lookup_operations(fuse_lowlevel_ops& operations) {
    operations.lookup = Serve<look_up>::start;
    operations.forget = [](fuse_req_t request, fuse_ino_t node, uint64_t lookups) {
        Volume& volume = Requests::of(request).volume;
        volume.forget(node, lookups);
        volume.environment.loop.expect_more();
        fuse_reply_none(request);
    };
}

} // namespace nfsrdma::fuse
