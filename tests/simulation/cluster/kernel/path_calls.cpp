// The system calls on paths.
#include <fcntl.h>

#include "tests/simulation/cluster/kernel/caller.hpp"

namespace nfsrdma::simulation::cluster::kernel {
namespace {

constexpr int creation_flags = O_CREAT | O_EXCL | O_TRUNC;

// Takes the locks of two inodes, which may be null or the same, in one order for all.
io::Task<std::vector<io::Semaphore::Permit>> lock_both(InodeRef first, InodeRef second) {
    if (!first || (second && second->number < first->number)) std::swap(first, second);
    std::vector<io::Semaphore::Permit> held(2);
    held[0] = co_await first->lock();
    if (second && second != first) held[1] = co_await second->lock();
    co_return held;
}

// As fuse_entry_unlinked().
void note_unlinked(Inode& inode) {
    inode.advance_version();
    inode.invalidate_attributes(STATX_CTIME);
}

// After these, the kernel cannot tell what has become of the name.
bool leaves_doubt(const Result<Blob>& reply) {
    return !reply && (reply.error().code() == EINTR || reply.error().code() == ENOENT);
}

} // namespace

// As retry_estale(): once more, asking at every step.
template <class T, class... Arguments>
io::Task<T> Caller::with_retry(io::Task<T> (Caller::*attempt)(Trust, Arguments...), Arguments... arguments) {
    Result<T> outcome = co_await (this->*attempt)(Trust::cache, arguments...);
    names_.drop_expired();
    if (outcome || outcome.error().code() != ESTALE) co_return outcome;
    superblock_.world.note("kernel: walks repeated after ESTALE");
    outcome = co_await (this->*attempt)(Trust::nothing, arguments...);
    names_.drop_expired();
    co_return outcome;
}

io::Task<int> Caller::open(std::string path, int flags) {
    flags_of_open = flags;
    Result<Descriptor> opened = co_await with_retry(&Caller::try_open, path, flags);
    flags_of_open.reset();
    if (!opened) co_return opened.error();
    descriptors[++last_fd_] = std::move(*opened);
    co_return last_fd_;
}

// As open_last_lookups(), lookup_open() and do_open().
io::Task<Caller::Descriptor> Caller::try_open(Trust trust, std::string path, int flags) {
    const bool creates = (flags & O_CREAT) != 0;
    const bool is_exclusive = creates && (flags & O_EXCL) != 0;
    Descriptor opened;
    if (creates) {
        CO_ASSIGN(const Names::Place place, co_await names_.walk_to_parent(thread, path, trust));
        if (!is_exclusive) {
            CO_ASSIGN(opened.dentry, co_await names_.find_cached(thread, place, trust));
        }
        if (!opened.dentry || !opened.dentry->inode) {
            const auto held = co_await place.directory->inode->lock();
            CO_ASSIGN(opened.dentry,
                      co_await names_.look_up(thread, place, is_exclusive ? Trust::nothing : trust));
            if (!opened.dentry->inode) co_return co_await create(opened.dentry, flags);
        }
        if (is_exclusive) co_return failure(EEXIST);
    } else {
        CO_ASSIGN(opened.dentry, co_await names_.walk(thread, path, trust));
    }
    CO_ASSIGN(opened.file, co_await open_inode(opened.dentry->inode, flags));
    co_return opened;
}

// As fuse_create_open().
io::Task<Caller::Descriptor> Caller::create(DentryRef dentry, int flags) {
    const fuse_create_in request{static_cast<uint32_t>(flags), S_IFREG | 0666};
    const Result<Blob> reply =
        co_await device_.call(thread, FUSE_CREATE, dentry->parent->inode->node, pack(request, dentry->name));
    if (!reply && reply.error().code() == EEXIST) names_.drop(dentry);
    if (!reply) co_return reply.error();
    const auto entry = unpack<fuse_entry_out>(*reply);
    const auto given = unpack<fuse_open_out>(*reply, sizeof entry);
    CO_TRY(co_await names_.instantiate(dentry, entry));
    Descriptor opened{dentry, std::make_shared<File>(dentry->inode, flags & ~creation_flags, given)};
    if ((flags & O_TRUNC) != 0) {
        CO_TRY(co_await dentry->inode->truncate_pages(0));
    } else if ((given.open_flags & FOPEN_KEEP_CACHE) == 0) {
        CO_TRY(co_await dentry->inode->invalidate_pages());
    }
    co_return opened;
}

// As fuse_open(). The reply has no attributes. A FIFO is opened without a request.
io::Task<FileRef> Caller::open_inode(InodeRef inode, int flags) {
    if (inode->type == S_IFIFO) co_return std::make_shared<File>(inode, flags, fuse_open_out{});
    const fuse_open_in request{static_cast<uint32_t>(flags & ~(O_CREAT | O_EXCL))};
    const fuse_opcode opcode = inode->type == S_IFDIR ? FUSE_OPENDIR : FUSE_OPEN;
    CO_ASSIGN(const Blob reply, co_await device_.call(thread, opcode, inode->node, pack(request)));
    const auto file = std::make_shared<File>(inode, flags & ~creation_flags, unpack<fuse_open_out>(reply));
    if ((flags & O_TRUNC) != 0) {
        CO_TRY(co_await inode->empty_at_open());
        CO_TRY(co_await inode->empty_after_open());
    } else if ((file->given_flags & FOPEN_KEEP_CACHE) == 0) {
        CO_TRY(co_await inode->invalidate_pages());
    } else {
        superblock_.world.note("kernel: opens that kept the pages", inode->number);
    }
    co_return file;
}

io::Task<uint64_t> Caller::stat(std::string path) {
    is_in_stat = true;
    const Result<uint64_t> size = co_await with_retry(&Caller::try_stat, path);
    is_in_stat = false;
    co_return size;
}

io::Task<uint64_t> Caller::try_stat(Trust trust, std::string path) {
    CO_ASSIGN(const DentryRef dentry, co_await names_.walk(thread, path, trust));
    co_return co_await dentry->inode->update_attributes(thread, nullptr, STATX_BASIC_STATS);
}

io::Task<void> Caller::truncate(std::string path, uint64_t size) {
    return with_retry(&Caller::try_truncate, std::move(path), size);
}

io::Task<void> Caller::try_truncate(Trust trust, std::string path, uint64_t size) {
    CO_ASSIGN(const DentryRef dentry, co_await names_.walk(thread, path, trust));
    co_return co_await dentry->inode->set_size(thread, nullptr, size);
}

io::Task<void> Caller::unlink(std::string path) {
    return with_retry(&Caller::try_unlink, std::move(path));
}

// As do_unlinkat() and fuse_unlink(). The reply ends both locks.
io::Task<void> Caller::try_unlink(Trust trust, std::string path) {
    CO_ASSIGN(const Names::Place place, co_await names_.walk_to_parent(thread, path, trust));
    Inode& directory = *place.directory->inode;
    const auto directory_held = co_await directory.lock();
    CO_ASSIGN(const DentryRef dentry, co_await names_.look_up(thread, place, trust));
    if (!dentry->inode) co_return failure(ENOENT);
    const auto file_held = co_await dentry->inode->lock();
    const Result<Blob> reply = co_await device_.call(thread, FUSE_UNLINK, directory.node, pack(place.name));
    if (reply || leaves_doubt(reply)) names_.drop(dentry);
    CO_TRY(reply);
    directory.invalidate_attributes();
    note_unlinked(*dentry->inode);
    co_return {};
}

io::Task<void> Caller::rename(std::string from, std::string to) {
    return with_retry(&Caller::try_rename, std::move(from), std::move(to));
}

// As do_renameat2() and fuse_rename_common().
io::Task<void> Caller::try_rename(Trust trust, std::string from, std::string to) {
    CO_ASSIGN(const Names::Place source, co_await names_.walk_to_parent(thread, from, trust));
    CO_ASSIGN(const Names::Place target, co_await names_.walk_to_parent(thread, to, trust));
    CO_ASSIGN(const auto directories_held,
              co_await lock_both(source.directory->inode, target.directory->inode));
    CO_ASSIGN(const DentryRef moved, co_await names_.look_up(thread, source, trust));
    if (!moved->inode) co_return failure(ENOENT);
    CO_ASSIGN(const DentryRef victim, co_await names_.look_up(thread, target, Trust::nothing));
    if (moved->inode == victim->inode) co_return {};
    CO_ASSIGN(const auto files_held, co_await lock_both(moved->inode, victim->inode));

    const fuse_rename_in request{target.directory->inode->node};
    const Result<Blob> reply = co_await device_.call(thread, FUSE_RENAME, source.directory->inode->node,
                                                     pack(request, source.name, target.name));
    if (leaves_doubt(reply)) names_.drop(moved);
    if (leaves_doubt(reply) && victim->inode) names_.drop(victim);
    CO_TRY(reply);
    moved->inode->invalidate_attributes(STATX_CTIME);
    source.directory->inode->invalidate_attributes();
    target.directory->inode->invalidate_attributes();
    if (victim->inode) note_unlinked(*victim->inode);
    victim->expiry = {};
    names_.move(moved, victim);
    co_return {};
}

io::Task<void> Caller::link(std::string from, std::string to) {
    return with_retry(&Caller::try_link, std::move(from), std::move(to));
}

// As do_linkat() and fuse_link().
io::Task<void> Caller::try_link(Trust trust, std::string from, std::string to) {
    CO_ASSIGN(const DentryRef existing, co_await names_.walk(thread, from, trust));
    CO_ASSIGN(const Names::Place place, co_await names_.walk_to_parent(thread, to, trust));
    const auto directory_held = co_await place.directory->inode->lock();
    CO_ASSIGN(const DentryRef dentry, co_await names_.look_up(thread, place, Trust::nothing));
    if (dentry->inode) co_return failure(EEXIST);
    const auto file_held = co_await existing->inode->lock();
    const fuse_link_in request{existing->inode->node};
    const Result<Blob> reply =
        co_await device_.call(thread, FUSE_LINK, place.directory->inode->node, pack(request, place.name));
    if (!reply && reply.error().code() == EEXIST) names_.drop(dentry);
    if (!reply && reply.error().code() == EINTR) existing->inode->invalidate_attributes();
    CO_TRY(reply);
    const auto entry = unpack<fuse_entry_out>(*reply);
    co_return co_await names_.instantiate(dentry, entry);
}

io::Task<void> Caller::list(std::string path) {
    CO_ASSIGN(const int fd, co_await open(path, O_RDONLY | O_DIRECTORY));
    Result<uint64_t> offset = co_await list_page(descriptors.at(fd), 0);
    while (offset.value_or(0) != 0) offset = co_await list_page(descriptors.at(fd), *offset);
    CO_TRY(co_await close(fd));
    co_return offset ? Result<void>() : offset.error();
}

// As fuse_readdir_uncached(). Gives where to go on, or 0 at the end.
io::Task<uint64_t> Caller::list_page(const Descriptor& directory, uint64_t offset) {
    Inode& inode = *directory.file->inode;
    const auto held = co_await inode.lock_shared();
    const bool plus = (superblock_.flags & FUSE_DO_READDIRPLUS) != 0;
    const fuse_read_in request{.fh = directory.file->handle, .offset = offset, .size = page_size};
    auto entries_held = co_await inode.lock_entries();
    const Versions asked = superblock_.versions;
    CO_ASSIGN(const Blob reply, co_await device_.call(thread, plus ? FUSE_READDIRPLUS : FUSE_READDIR,
                                                      inode.node, pack(request)));
    entries_held = {};
    offset = 0;
    for (size_t at = 0; at < reply.size();) {
        const fuse_entry_out entry = plus ? unpack<fuse_entry_out>(reply, at) : fuse_entry_out{};
        at += plus ? sizeof entry : 0;
        offset = unpack<uint64_t>(reply, at + offsetof(fuse_dirent, off));
        const auto length = unpack<uint32_t>(reply, at + offsetof(fuse_dirent, namelen));
        const Names::Place place{
            directory.dentry,
            std::string(reinterpret_cast<const char*>(&reply[at + FUSE_NAME_OFFSET]), length)};
        at += FUSE_DIRENT_ALIGN(FUSE_NAME_OFFSET + length);
        if (entry.nodeid != 0) CO_TRY(co_await names_.add_listed(place, entry, asked));
    }
    inode.invalidate_attributes(STATX_ATIME);
    co_return offset;
}

} // namespace nfsrdma::simulation::cluster::kernel
