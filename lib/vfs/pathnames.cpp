#include "lib/vfs/pathnames.hpp"

#include <fcntl.h>

#include "lib/proto/backend.hpp"
#include "lib/vfs/operations.hpp"

namespace nfsrdma::vfs {
namespace {

constexpr int max_stale_retries = 16;

// nfs-ganesha can report a fault of its own when the file is replaced under an open.
bool may_mean_replaced(const Error& error) {
    return error.code() == ESTALE || error.code() == EREMOTEIO;
}

// The first path is the subject of every error, so one that is the second's fault names that too.
template <class T>
Result<T> blaming(std::string_view path, Result<T> outcome) {
    if (!outcome) return outcome.error().prefixed("to " + std::string(path));
    return outcome;
}

Result<void> check_nothing_lost(const Inode* inode) {
    if (inode == nullptr || inode->write_back == nullptr || !inode->write_back->errors().has_unseen())
        return {};
    return inode->write_back->errors().last().prefixed("data that was written to it is lost");
}

} // namespace

Pathnames Pathnames::starting_at(const Entry& directory) const {
    Pathnames below = *this;
    below.start_ = directory;
    return below;
}

Root Pathnames::root() const {
    return {&superblock.backend(), &superblock.backend().root(), path_on_server_,
            start_ ? &*start_ : nullptr};
}

io::Task<Entry> Pathnames::find_directory(std::string_view path) {
    CO_ASSIGN(const Entry entry, co_await resolve(root(), caller(), path, Follow::last_link));
    if (entry.attributes.type != FileType::directory) co_return Error(Layer::usage, ENOTDIR);
    co_return entry;
}

// The attributes of the root and of the start are from when those were found.
io::Task<InodeRef> Pathnames::find(std::string_view path, Follow follow) {
    const Moment asked = superblock.now();
    Trail trail;
    Root from = root();
    from.trail = &trail;
    CO_ASSIGN(const Entry entry, co_await resolve(from, caller(), path, follow));
    InodeRef inode = superblock.inode_for(entry);
    if (trail.place) inode->found_at = std::make_unique<nfsrdma::Place>(std::move(*trail.place));
    if (inode.get() != &superblock.root() && (!start_ || entry.handle != start_->handle))
        inode->learn(entry.attributes, asked);
    co_return inode;
}

io::Task<Attributes> Pathnames::stat(std::string_view path, Follow follow) {
    const Moment start = superblock.now();
    CO_ASSIGN(const InodeRef inode, co_await find(path, follow));
    if (inode->is_current(start)) co_return inode->attributes();
    co_return co_await get_attributes(*inode, caller());
}

io::Task<std::string> Pathnames::real_path(std::string_view path) {
    return nfsrdma::real_path(root(), caller(), path);
}

io::Task<Pathnames::Place> Pathnames::place_of(std::string_view path, int if_no_name) {
    CO_ASSIGN(Parent parent, co_await resolve_parent(root(), caller(), path, if_no_name));
    co_return Place{superblock.inode_for(parent.directory), std::move(parent.name)};
}

io::Task<Pathnames::Place> Pathnames::place_to_change(std::string_view path, int if_no_name) {
    CO_TRY(superblock.check_writable());
    co_return co_await place_of(path, if_no_name);
}

// For a new name of anything but a directory.
io::Task<Pathnames::Place> Pathnames::place_for_new_file(std::string_view path) {
    CO_ASSIGN(const Place place, co_await place_to_change(path, EEXIST));
    if (!path.ends_with('/')) co_return place;
    CO_TRY(co_await entry_at(place));
    co_return Error(Layer::usage, EEXIST);
}

io::Task<Entry> Pathnames::entry_at(const Place& place) {
    return superblock.backend().lookup(caller(), place.directory->handle, place.name);
}

// A trailing slash demands a directory, and no link to one.
io::Task<void> Pathnames::check_is_directory(const Place& place) {
    CO_ASSIGN(const Entry entry, co_await entry_at(place));
    if (entry.attributes.type != FileType::directory) co_return Error(Layer::usage, ENOTDIR);
    co_return {};
}

// Like open(2), it creates the file that a dangling link names.
io::Task<std::unique_ptr<OpenFile>> Pathnames::open(std::string path, int flags, NewMode mode) {
    if ((flags & O_CREAT) == 0) co_return co_await open_existing(path, flags);
    for (int links = 0; links <= max_symlinks; ++links) {
        if (path.ends_with('/')) co_return Error(Layer::usage, EISDIR);
        CO_ASSIGN(const Place place, co_await place_of(path, EISDIR));
        Result<Created> created = co_await create(*place.directory, credential, place.name, flags, mode);
        if (created) co_return std::move(created->file);
        if (created.error().code() != ELOOP || (flags & O_NOFOLLOW) != 0) co_return created.error();
        CO_ASSIGN(path, co_await destination_of_link(root(), caller(), path));
    }
    co_return Error(Layer::usage, ELOOP);
}

io::Task<std::unique_ptr<OpenFile>> Pathnames::find_and_open(const std::string& path, int flags) {
    const Follow follow = (flags & O_NOFOLLOW) != 0 ? Follow::not_last_link : Follow::last_link;
    CO_ASSIGN(const InodeRef inode, co_await find(path, follow));
    CO_TRY(check_openable(inode->attributes().type));
    co_return co_await vfs::open(*inode, credential, flags);
}

// The file may be replaced between its lookup and its open, and a server may then still open it for a moment.
// After that, this client at least keeps off its name.
io::Task<std::unique_ptr<OpenFile>> Pathnames::open_existing(const std::string& path, int flags) {
    auto file = co_await find_and_open(path, flags);
    if (file ? (*file)->inode().attributes().links > 0 : !may_mean_replaced(file.error())) co_return file;
    if (file) {
        auto discarding = discard(std::move(*file));
        (void)co_await discarding;
    }

    CO_ASSIGN(const Place place, co_await place_of(path, EISDIR));
    CO_ASSIGN(const auto guard, co_await superblock.name_locks.to_look(place.directory->handle, place.name));
    for (int attempt = 1;; ++attempt) {
        file = co_await find_and_open(path, flags);
        if (file || !may_mean_replaced(file.error()) || attempt == max_stale_retries) co_return file;
    }
}

io::Task<std::optional<size_t>> Pathnames::read_unopened(std::string_view path,
                                                         std::optional<uint64_t> offset,
                                                         io::Payload destination) {
    const std::optional<size_t> undecided;
    const size_t largest = superblock.limits().max_read;
    const std::optional<std::vector<std::string>> names = plain_names_in(path);
    if (!names || destination.empty() || (offset && destination.size() > largest)) co_return undecided;
    const FileHandle& directory =
        start_ && !path.starts_with('/') ? start_->handle : superblock.root().handle;
    const NamedRead wanted{*names, offset.value_or(0),
                           destination.sub(0, std::min(destination.size(), largest)), !offset};
    const Moment asked = superblock.now();
    const Result<ReadByName> read = co_await superblock.backend().read_by_name(caller(), directory, wanted);
    if (!read && (read.error().code() == ENOENT || read.error().layer() == Layer::rpc))
        co_return read.error();
    if (!read || !superblock.was_settled(read->handle, asked)) co_return undecided;
    const bool has_all = read->reply.at_end || (offset && read->reply.count == destination.size());
    co_return has_all ? std::optional(read->reply.count) : undecided;
}

io::Task<void> Pathnames::make_node(std::string_view path, const NewNode& node) {
    auto finding =
        node.type == FileType::directory ? place_to_change(path, EEXIST) : place_for_new_file(path);
    CO_ASSIGN(const Place place, co_await finding);
    CO_TRY(co_await vfs::make_node(*place.directory, credential, place.name, node));
    co_return {};
}

io::Task<void> Pathnames::link(std::string_view existing_path, Pathnames& target, std::string_view new_path) {
    CO_ASSIGN(const InodeRef file, co_await find(existing_path, Follow::not_last_link));
    const Result<Place> found = co_await target.place_for_new_file(new_path);
    CO_ASSIGN(const Place place, blaming(new_path, found));
    if (file->has_unwritten()) CO_TRY(co_await file->write_back->flush());
    CO_TRY(check_nothing_lost(file.get()));
    CO_TRY(co_await vfs::link(*file, caller(), *place.directory, place.name));
    co_return {};
}

// What has the name is unknown, and may be a directory with written files below it.
io::Task<void> Pathnames::rename(std::string_view old_path, Pathnames& target, std::string_view new_path) {
    CO_ASSIGN(const Place from, co_await place_to_change(old_path, EBUSY));
    const Result<Place> found = co_await target.place_to_change(new_path, EBUSY);
    CO_ASSIGN(const Place to, blaming(new_path, found));
    if (old_path.ends_with('/') || new_path.ends_with('/')) CO_TRY(co_await check_is_directory(from));
    CO_TRY(co_await superblock.write_backs.flush());
    if (superblock.write_backs.has_unseen_errors()) {
        CO_ASSIGN(const Entry moved, co_await entry_at(from));
        CO_TRY(check_nothing_lost(superblock.find_inode(moved.handle).get()));
    }
    co_return co_await vfs::rename(*from.directory, credential, from.name, *to.directory, to.name);
}

io::Task<void> Pathnames::remove(std::string_view path, bool is_directory) {
    CO_ASSIGN(const Place place, co_await place_to_change(path, is_directory ? EINVAL : EISDIR));
    if (!is_directory && path.ends_with('/')) CO_TRY(co_await check_is_directory(place));
    if (is_directory) CO_TRY(co_await superblock.silly_renames.await_deletions());
    co_return co_await vfs::remove(*place.directory, credential, place.name, is_directory);
}

} // namespace nfsrdma::vfs
