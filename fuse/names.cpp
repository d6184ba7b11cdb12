// Looking up, making, moving and removing names.
#include <fcntl.h>
#include <sys/sysmacros.h>

#include "fuse/hidden_files.hpp"
#include "fuse/operations.hpp"

namespace nfsrdma::fuse {
namespace {

// The kernel asks alike for a path's step and before an exclusive create, which should see no
// cache. So only a directory on the way to something is answered from ours, and only briefly.
constexpr std::chrono::seconds longest_own_trust{1};

NodeRef recent_step(Volume& volume, Node& directory, const std::string& name) {
    const Name* known = directory.child(name);
    if (known == nullptr || known->target == nullptr || known->target->children.empty()) return nullptr;
    const bool is_recent =
        known->confirmed > volume.last_stale_handle &&
        volume.environment.loop.now() < known->confirmed + std::min(directory.lifetime, longest_own_trust);
    const bool may_cache = volume.options.lookup_cache != LookupCache::none && volume.guards_names(directory);
    return is_recent && may_cache ? known->target->shared_from_this() : nullptr;
}

void reply_found(Request& request, Node& directory, const std::string& name, const Entry& found,
                 Moment asked) {
    const NodeRef node = request.volume.nodes.find_or_add(found);
    request.reply_entry(*node, request.volume.describe(directory, name, *node, found.attributes, asked));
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
    if (directory.has_lost_last_link) co_return Error(Layer::usage, ESTALE);
    co_return {};
}

io::Task<void> look_up(Request& request, NodeRef directory, std::string name) {
    Volume& volume = request.volume;
    CO_TRY(check_name(name));
    ++directory->names_asked_for;
    if (const NodeRef step = recent_step(volume, *directory, name)) {
        CO_ASSIGN(const uint32_t granted, co_await volume.rights_of(*directory, request.credential()));
        if ((granted & rights::lookup) != 0) {
            request.reply_entry(*step, {.ino = volume.nodes.id_of(*step), .attr = volume.status_of(*step)});
            co_return {};
        }
    }
    const Caller caller = request.caller();
    const Moment asked = volume.files().now();
    const Result<Entry> found = co_await volume.backend().lookup(caller, directory->handle, name);
    if (found) {
        reply_found(request, *directory, name, *found, asked);
        co_return {};
    }
    volume.sent_back.erase(request.sender.thread);
    if (found.error().code() == ESTALE) co_return send_back(request);
    if (found.error().code() != ENOENT) co_return found.error();
    const Result<void> checked = co_await check_still_there(request, *directory, name);
    if (!checked) co_return checked.error().code() == ESTALE ? send_back(request) : checked.error();
    const fuse_entry_param absent = volume.describe_absent(*directory, name, asked);
    request.reply(fuse_reply_entry, &absent);
    co_return {};
}

io::Task<void> make(Request& request, Node& directory, const std::string& name, const NewNode& node) {
    Volume& volume = request.volume;
    CO_TRY(check_name(name));
    const Caller caller = request.caller();
    const Moment asked = volume.files().now();
    const Result<Entry> made = co_await volume.backend().make_node(caller, directory.handle, name, node);
    volume.note_changed(directory);
    if (!made) co_return made.error();
    reply_found(request, directory, name, *made, asked);
    co_return {};
}

io::Task<void> make_directory(Request& request, NodeRef directory, std::string name, mode_t mode) {
    const NewNode node{FileType::directory, mode & 07777, {}, {}};
    co_return co_await make(request, *directory, name, node);
}

io::Task<void> make_symlink(Request& request, std::string target, NodeRef directory, std::string name) {
    const NewNode node{FileType::symlink, 0777, {}, std::move(target)};
    co_return co_await make(request, *directory, name, node);
}

io::Task<void> make_special(Request& request, NodeRef directory, std::string name, mode_t mode,
                            dev_t device) {
    const NewNode node{
        file_type_of(mode).value_or(FileType::regular), mode & 07777, {major(device), minor(device)}, {}};
    if (node.type != FileType::regular) co_return co_await make(request, *directory, name, node);

    FileSystem& files = request.volume.files();
    CO_TRY(check_name(name));
    const Moment asked = files.now();
    CO_ASSIGN(const auto file,
              co_await files.create(request.credential(), directory->handle, name, O_WRONLY | O_EXCL, mode));
    request.volume.note_changed(*directory);
    CO_TRY(co_await file->close());
    reply_found(request, *directory, name, {file->handle(), file->attributes()}, asked);
    co_return {};
}

io::Task<void> make_link(Request& request, NodeRef node, NodeRef directory, std::string name) {
    Volume& volume = request.volume;
    CO_TRY(check_name(name));
    const Caller caller = request.caller();
    if (node->write_back) CO_TRY(co_await node->write_back->flush());
    const Result<Attributes> linked =
        co_await volume.backend().link(caller, node->handle, directory->handle, name);
    volume.note_changed(*directory);
    volume.note_changed(*node);
    if (!linked) co_return linked.error();
    request.reply_entry(*node, volume.describe(*directory, name, *node, *linked, volume.files().now()));
    co_return {};
}

NodeRef known_child(Node& directory, const std::string& name) {
    const Name* known = directory.child(name);
    return known != nullptr && known->target != nullptr ? known->target->shared_from_this() : nullptr;
}

void note_removed(Volume& volume, Node& directory, const std::string& name) {
    if (const NodeRef node = known_child(directory, name)) volume.note_changed(*node);
    volume.note_changed(directory);
    directory.drop_child(name);
}

io::Task<void> remove_file(Request& request, NodeRef directory, std::string name) {
    Backend& backend = request.volume.backend();
    const NodeRef node = known_child(*directory, name);
    if (node && node->hidden && node->hidden->name == name && node->opens > 0)
        co_return Error(Layer::usage, EBUSY);
    const Caller caller = request.caller();
    CO_ASSIGN(const bool hide, co_await needs_hiding(request, node));
    auto removing = hide ? hide_file(request, *node, directory, name)
                         : backend.remove(caller, directory->handle, name, false);
    CO_TRY(co_await removing);
    note_removed(request.volume, *directory, name);
    co_return {};
}

io::Task<void> remove_directory(Request& request, NodeRef directory, std::string name) {
    const NodeRef doomed = known_child(*directory, name);
    CO_TRY(co_await await_emptying(request.volume, doomed));
    const Caller caller = request.caller();
    CO_TRY(co_await request.volume.backend().remove(caller, directory->handle, name, true));
    note_removed(request.volume, *directory, name);
    co_return {};
}

io::Task<void> rename(Request& request, NodeRef from, std::string from_name, NodeRef to, std::string to_name,
                      unsigned flags) {
    Volume& volume = request.volume;
    // NFS can neither exchange names nor refuse to replace one.
    if (flags != 0) co_return Error(Layer::usage, EINVAL);
    CO_TRY(check_name(to_name));
    const NodeRef moved = known_child(*from, from_name);
    const NodeRef target = known_child(*to, to_name);
    if (target && target->is_directory()) CO_TRY(co_await await_emptying(volume, target));
    // Whoever sees the new name should see what was written before it.
    if (moved && moved->write_back) CO_TRY(co_await moved->write_back->flush());

    const Caller caller = request.caller();
    CO_ASSIGN(const bool hide, co_await needs_hiding(request, target));
    auto renaming = hide ? rename_over_open_file(request, *from, from_name, to, to_name, *target)
                         : volume.backend().rename(caller, from->handle, from_name, to->handle, to_name);
    CO_TRY(co_await renaming);
    note_removed(volume, *from, from_name);
    note_removed(volume, *to, to_name);
    if (!moved) co_return {};
    // The kernel moves the name with its timeout, into a directory that may guard its names.
    to->trusted.push_back(to->set_child(to_name, moved.get()));
    if (volume.guards_names(*to)) volume.notifier.expire_name(volume.nodes.id_of(*to), to_name, true);
    co_return {};
}

} // namespace

void add_name_operations(fuse_lowlevel_ops& operations) {
    operations.lookup = Serve<look_up>::start;
    operations.mkdir = Serve<make_directory>::start;
    operations.symlink = Serve<make_symlink>::start;
    operations.mknod = Serve<make_special>::start;
    operations.link = Serve<make_link>::start;
    operations.unlink = Serve<remove_file>::start;
    operations.rmdir = Serve<remove_directory>::start;
    operations.rename = Serve<rename>::start;
    operations.forget = [](fuse_req_t request, fuse_ino_t node, uint64_t lookups) {
        Volume& volume = Requests::of(request).volume;
        volume.forget(node, lookups);
        volume.environment.loop.expect_more();
        fuse_reply_none(request);
    };
}

} // namespace nfsrdma::fuse
