// Making, moving and removing names.
#include <fcntl.h>
#include <sys/sysmacros.h>

#include "fuse/operations.hpp"
#include "fuse/permissions.hpp"

namespace nfsrdma::fuse {
namespace {

io::Task<void> make(Request& request, Node& directory, const std::string& name, const NewNode& node) {
    Volume& volume = request.volume;
    CO_TRY(check_name(name));
    const Caller caller = request.caller();
    CO_ASSIGN(const auto guard, co_await volume.files().name_locks().to_change(directory.handle, name));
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
    CO_TRY(co_await file->close().under(&request.volume.uncancellable));
    reply_found(request, *directory, name, {file->handle(), file->attributes()}, asked);
    co_return {};
}

io::Task<void> make_link(Request& request, NodeRef node, NodeRef directory, std::string name) {
    Volume& volume = request.volume;
    CO_TRY(check_name(name));
    CO_TRY(co_await check_may_link(request, node));
    if (node->write_back) CO_TRY(co_await node->write_back->flush());
    CO_ASSIGN(const auto guard, co_await volume.files().name_locks().to_change(directory->handle, name));
    const Caller caller = request.caller();
    const Moment asked = volume.files().now();
    const Result<Attributes> linked =
        co_await volume.backend().link(caller, node->handle, directory->handle, name);
    volume.note_changed(*directory);
    if (!linked) {
        volume.note_changed(*node);
        co_return linked.error();
    }
    volume.learn_change(*node, *linked, asked);
    request.reply_entry(*node, volume.describe(*directory, name, *node, *linked, asked));
    co_return {};
}

std::optional<SillyRenames::Victim> as_victim(const NodeRef& node) {
    if (!node) return std::nullopt;
    return SillyRenames::Victim{node->handle, node->names.size() > 1};
}

// Runs what takes a name from `victim`, which may be null. The server may do so well before its answer comes.
io::Task<void> take_name_from(NodeRef victim, io::Task<void> removal) {
    if (!victim || victim->is_directory() || victim->attributes.links > 1) co_return co_await removal;
    const bool was_removed = std::exchange(victim->was_removed, true);
    const Result<void> outcome = co_await removal;
    if (!outcome) victim->was_removed = was_removed;
    co_return outcome;
}

void note_removed(Volume& volume, Node& directory, const std::string& name) {
    if (const NodeRef node = directory.node_named(name)) volume.note_changed(*node);
    volume.note_changed(directory);
    directory.drop_child(name);
}

// Waits for the hidden names in a directory that is about to go. The kernel releases a closed file without
// its caller waiting, and only once its read-ahead has ended.
io::Task<void> await_emptying(Volume& volume, const Node& directory) {
    constexpr std::chrono::milliseconds pause{20};
    constexpr int most_pauses = 500;
    constexpr int pauses_after_reads = 3;
    SillyRenames& renames = volume.files().silly_renames();
    if (!renames.hides_any_in(directory.handle)) co_return {};

    volume.retries.let_go_of_files();
    for (int pauses = 0, quiet = 0;
         pauses < most_pauses && quiet < pauses_after_reads && renames.hides_any_in(directory.handle);
         ++pauses) {
        quiet = volume.read_budget.used() > 0 ? 0 : quiet + 1;
        CO_TRY(co_await volume.closed_a_file.wait_unless_cancelled(volume.environment.loop.now() + pause));
    }
    co_return co_await renames.await_deletions();
}

template <bool is_directory>
io::Task<void> remove(Request& request, NodeRef directory, std::string name) {
    Volume& volume = request.volume;
    volume.retries.end(request.sender.thread);
    CO_ASSIGN(const auto guard, co_await volume.files().name_locks().to_change(directory->handle, name));
    const NodeRef victim = directory->node_named(name);
    CO_TRY(co_await request.will_change(victim));
    if (is_directory && victim) CO_TRY(co_await await_emptying(volume, *victim));

    const Caller caller = request.caller();
    const auto known = as_victim(victim);
    auto removing =
        take_name_from(victim, is_directory ? volume.backend().remove(caller, directory->handle, name, true)
                                            : volume.files().silly_renames().remove(
                                                  request.credential(), directory->handle, name, known));
    CO_TRY(co_await removing);
    note_removed(volume, *directory, name);
    co_return {};
}

io::Task<void> rename(Request& request, NodeRef from, std::string from_name, NodeRef to, std::string to_name,
                      unsigned flags) {
    Volume& volume = request.volume;
    // NFS can neither exchange names nor refuse to replace one.
    if (flags != 0) co_return Error(Layer::usage, EINVAL);
    CO_TRY(check_name(to_name));
    volume.retries.end(request.sender.thread);
    CO_ASSIGN(const auto guards,
              co_await volume.files().name_locks().to_rename(from->handle, from_name, to->handle, to_name));
    const NodeRef moved = from->node_named(from_name);
    const NodeRef victim = to->node_named(to_name);
    CO_TRY(co_await request.will_change(moved));
    CO_TRY(co_await request.will_change(victim));
    if (victim && victim->is_directory()) CO_TRY(co_await await_emptying(volume, *victim));
    // Whoever sees the new name should see what was written before it.
    if (moved && moved->write_back) CO_TRY(co_await moved->write_back->flush());

    const Caller caller = request.caller();
    const auto known = as_victim(victim);
    auto renaming = take_name_from(
        victim, victim ? volume.files().silly_renames().rename(request.credential(), from->handle, from_name,
                                                               to->handle, to_name, known)
                       : volume.backend().rename(caller, from->handle, from_name, to->handle, to_name));
    CO_TRY(co_await renaming);
    note_removed(volume, *from, from_name);
    note_removed(volume, *to, to_name);
    if (!moved) co_return {};

    // The kernel moves the name with its timeout, into a directory that may guard its names.
    to->trusted.push_back(to->set_child(to_name, moved.get()));
    if (from->names_trusted_until) volume.note_names_trusted(*to);
    if (volume.guards_names(*to)) volume.notifier.expire_name(volume.nodes.id_of(*to), to_name, true);
    co_return {};
}

} // namespace

void add_name_operations(fuse_lowlevel_ops& operations) {
    operations.mkdir = Serve<make_directory, Kind::change>::start;
    operations.symlink = Serve<make_symlink, Kind::change>::start;
    operations.mknod = Serve<make_special, Kind::change>::start;
    operations.link = Serve<make_link, Kind::change>::start;
    operations.unlink = Serve<remove<false>, Kind::change>::start;
    operations.rmdir = Serve<remove<true>, Kind::change>::start;
    operations.rename = Serve<rename, Kind::change>::start;
}

} // namespace nfsrdma::fuse
