// Opening and closing files. OPEN names an inode, which the kernel found through names that it may have
// cached long ago, and its reply carries no attributes.
#include <fcntl.h>
#include <linux/fuse.h>

#include <cstring>

#include "fuse/operations.hpp"

namespace nfsrdma::fuse {
namespace {

using OwnedFile = std::unique_ptr<vfs::OpenFile>;

// The kernel's __FMODE_EXEC, which marks execve's open.
constexpr int open_to_execute = 0x20;
// From Linux 6.2. libfuse 3.14 cannot send it, so the replies here are the kernel's own structs.
constexpr uint32_t parallel_direct_writes = 1U << 6;

bool has_no_name(const Inode& inode) {
    return inode.names.empty() && !inode.superblock.silly_renames.has_silly_name(inode);
}

// One call is enough if it can be had. Where the open's attributes will vouch for the name, the check comes
// after it, and where the check's will vouch for the rights, before. So it does if the open would truncate
// what may be the wrong file. Otherwise the two go side by side.
io::Task<OwnedFile> open_checked(Request& request, Inode& inode, int flags) {
    const vfs::Moment began = inode.superblock.now();
    const bool truncates = (flags & O_TRUNC) != 0;
    const bool executes = (flags & open_to_execute) != 0;
    const bool checks_after = !truncates && vfs::has_names_at_rest(inode);
    io::TaskGroup checking(inode.superblock.loop());
    const auto check = [&] {
        checking.spawn(vfs::revalidate_name(inode, request.caller(), began).under(request.cancellation()));
    };
    if (!checks_after) check();
    if (truncates ||
        (!checks_after && vfs::opens_on_known_rights(inode, *request.credential(), flags, executes))) {
        const Result<void> checked_first = co_await checking.join();
        if (!checked_first || has_no_name(inode)) co_return walk_again();
    }
    auto opening = vfs::open(inode, request.credential(), flags, executes, began);
    auto file = co_await opening;
    if (checks_after) check();
    const Result<void> checked = co_await checking.join();
    // sendfile and mmap go by the kernel's idea of the size, which only a lookup can correct in time.
    const KernelSize& known = KernelInode::of(inode).size;
    const bool was_resized = file && inode.superblock.policy().close_to_open && !truncates &&
                             (inode.attributes().size != known.likely() || known.is_doubtful);
    // A server may open a removed file for a moment longer, and the check may have come before the removal.
    if (checked && !was_resized && !has_no_name(inode)) co_return file;
    if (file) (void)co_await (*file)->close().under(&inode.superblock.uncancellable);
    co_return walk_again();
}

struct CreatedReply {
    fuse_entry_out entry;
    fuse_open_out opened;
};

// libfuse converts an entry only for a listing, where it comes first.
CreatedReply created_reply(const fuse_entry_param& entry, const fuse_open_out& opened) {
    alignas(fuse_entry_out) std::array<char, sizeof(fuse_direntplus)> listed{};
    fuse_add_direntry_plus(nullptr, listed.data(), listed.size(), "", &entry, 0);
    CreatedReply reply{{}, opened};
    std::memcpy(&reply.entry, listed.data(), sizeof reply.entry);
    return reply;
}

// With an `entry`, it answers a CREATE.
io::Task<void> hand_over(Request& request, OwnedFile file, int flags, const fuse_entry_param* entry) {
    Inode& inode = file->inode();
    Connection& connection = request.connection;
    const auto handle = std::make_shared<OpenHandle>(request.number(), std::move(file));
    connection.open_files[handle->key] = handle;
    handle->file->record_as(handle->key);
    if (rpc::Ledger* ledger = connection.superblock.environment.ledger;
        ledger != nullptr && inode.needs_ticket()) {
        const uint32_t uid = request.sender.uid;
        handle->tickets.store(*ledger,
                              stored::TicketCache{handle->key, uid, {connection.ticket_cache_of(uid)}});
    }

    fuse_open_out opened{.fh = handle->key};
    // Otherwise the kernel would wait for O_DIRECT I/O in a way that no signal can end.
    if ((flags & O_DIRECT) != 0) opened.open_flags = FOPEN_DIRECT_IO | parallel_direct_writes;
    // A reader's FLUSH only releases locks, and takes back attributes that were lent.
    if (!handle->file->mode().write && request.connection.options.mount.local_range_locks &&
        may_kernel_keep(request.connection, inode))
        opened.open_flags |= FOPEN_NOFLUSH;
    if (inode.revalidate_pages()) opened.open_flags |= FOPEN_KEEP_CACHE;
    if (entry != nullptr) count_lookup(inode);
    if (entry == nullptr ? request.reply_with(opened) : request.reply_with(created_reply(*entry, opened)))
        co_return {};
    if (entry != nullptr) connection.nodes.forget(entry->ino, 1);
    inode.distrust_pages();
    co_return co_await close_file(request.connection, handle);
}

io::Task<void> open_file(Request& request, InodeRef inode, fuse_file_info given) {
    const int flags = given.flags;
    if ((flags & O_TRUNC) != 0) CO_TRY(request.will_change_arguments());
    CO_TRY(co_await check_may_open_in_sticky(request, inode));
    // The name of a retry has just been checked.
    const auto retry = request.connection.retries.arrive(request.sender, *inode);
    if (retry) KernelInode::of(*inode).size.is_doubtful = false;
    auto opening = retry ? vfs::open(*inode, request.credential(), flags, (flags & open_to_execute) != 0)
                         : open_checked(request, *inode, flags);
    CO_ASSIGN(OwnedFile file, co_await opening);
    if ((flags & O_TRUNC) != 0) {
        KernelInode::of(*inode).size.offer(0);
        if (inode->writers > 1) KernelInode::of(*inode).size.give_up_lower_bound();
    }
    auto handing = hand_over(request, std::move(file), flags, nullptr);
    co_return co_await handing;
}

io::Task<void> create_file(Request& request, InodeRef directory, std::string name, mode_t mode,
                           fuse_file_info given) {
    request.connection.retries.end(request.sender);
    if ((given.flags & O_TMPFILE) == O_TMPFILE) co_return Error(Layer::usage, EOPNOTSUPP);
    const NewMode wanted(mode, request.umask);
    auto created = co_await vfs::create(*directory, request.credential(), name, given.flags, wanted);
    // Another client has put something else there, which the kernel must look at itself.
    if (!created && (created.error().code() == ELOOP || created.error().code() == ENXIO))
        co_return walk_again();
    if (!created) co_return created.error();

    KernelInode& known = KernelInode::of(*created->named.inode);
    if (known.lookups > 0) known.size.give_up_lower_bound();
    const fuse_entry_param entry = entry_of(request.connection, created->named);
    auto handing = hand_over(request, std::move(created->file), given.flags, &entry);
    co_return co_await handing;
}

// Each close(2) comes here, a child's at exec too, and releases all its process's fcntl locks on the file.
// The kernel leaves out one that reports the failed WRITE of a mapping.
io::Task<void> flush_file(Request& request, InodeRef inode, fuse_file_info info) {
    const FileRef handle = request.connection.open_files.named_in(info);
    request.watch_caller();
    if (std::exchange(KernelInode::of(*inode).has_lent_attributes, false))
        inode->superblock.kernel().expire_attributes(*inode);
    const Result<void> flushed = co_await handle->file->flush();
    const LockOwner owner{info.lock_owner};
    const Result<void> released = co_await vfs::release_locks(*handle->file, owner);
    CO_TRY(flushed);
    if (released || released.error().code() != ENOLCK) co_return released;
    // The data is safe, and the program has no way left to try again.
    inode->superblock.environment.warn(
        "the server's lock manager has not freed a closed file's lock, and will be asked "
        "again; Linux's refuses a user who may not read the file");
    co_return {};
}

// The kernel holds the inode until the reply, which keeps its names for an unlink to find.
io::Task<void> release_file(Request& request, InodeRef /*inode*/, FileRef handle) {
    if (!handle) co_return {};
    (void)co_await request.await_flushes_and_locks(*handle);
    co_return co_await close_file(request.connection, handle);
}

} // namespace

io::Task<void> close_file(Connection& connection, FileRef handle) {
    connection.open_files.erase(handle->key);
    const Result<void> closed = co_await handle->file->close().under(&connection.superblock.uncancellable);
    connection.closed_a_file.notify_all();
    co_return closed;
}

void add_opening_operations(fuse_lowlevel_ops& operations) {
    operations.open = Serve<open_file>::start;
    operations.create = Serve<create_file, Kind::change>::start;
    operations.flush = Serve<flush_file, Kind::state>::start;
    operations.release = Serve<release_file, Kind::state>::start;
}

} // namespace nfsrdma::fuse
