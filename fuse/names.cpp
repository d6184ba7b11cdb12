// Making, moving and removing names.
#include <fcntl.h>
#include <sys/sysmacros.h>

#include "fuse/operations.hpp"

namespace nfsrdma::fuse {
namespace {

io::Task<void> make(Request& request, Inode& directory, const std::string& name, const NewNode& node) {
    CO_ASSIGN(const vfs::Named made, co_await vfs::make_node(directory, request.credential(), name, node));
    request.reply_entry(made);
    co_return {};
}

io::Task<void> make_directory(Request& request, InodeRef directory, std::string name, mode_t mode) {
    const NewNode node{FileType::directory, {mode, request.umask}, {}, {}};
    co_return co_await make(request, *directory, name, node);
}

io::Task<void> make_symlink(Request& request, std::string target, InodeRef directory, std::string name) {
    const NewNode node{FileType::symlink, 0777, {}, std::move(target)};
    co_return co_await make(request, *directory, name, node);
}

io::Task<void> make_special(Request& request, InodeRef directory, std::string name, mode_t mode,
                            dev_t device) {
    const NewNode node{file_type_of(mode).value_or(FileType::regular),
                       {mode, request.umask},
                       {major(device), minor(device)},
                       {}};
    if (node.type != FileType::regular) co_return co_await make(request, *directory, name, node);

    CO_ASSIGN(const vfs::Created created,
              co_await vfs::create(*directory, request.credential(), name, O_WRONLY | O_EXCL, node.mode));
    CO_TRY(co_await created.file->close().under(&directory->superblock.uncancellable));
    request.reply_entry(created.named);
    co_return {};
}

io::Task<void> make_link(Request& request, InodeRef file, InodeRef directory, std::string name) {
    CO_TRY(co_await check_may_link(request, file));
    CO_ASSIGN(const vfs::Named linked, co_await vfs::link(*file, request.caller(), *directory, name));
    request.reply_entry(linked);
    co_return {};
}

// Waits for the silly names in a directory that is about to go. The kernel releases a closed file without
// its caller waiting, and only once its read-ahead has ended.
io::Task<void> await_emptying(Connection& connection, const Inode& directory) {
    constexpr std::chrono::milliseconds pause{20};
    constexpr int most_pauses = 500;
    constexpr int pauses_after_reads = 3;
    vfs::SillyRenames& renames = connection.superblock.silly_renames;
    if (!renames.has_any_in(directory)) co_return {};

    connection.retries.let_go_of_files();
    for (int pauses = 0, quiet = 0;
         pauses < most_pauses && quiet < pauses_after_reads && renames.has_any_in(directory); ++pauses) {
        quiet = connection.read_budget.used() > 0 ? 0 : quiet + 1;
        CO_TRY(co_await connection.closed_a_file.wait_unless_cancelled(connection.superblock.loop().now() +
                                                                       pause));
    }
    co_return co_await renames.await_deletions();
}

io::Task<void> prepare_removal(Request& request, const Inode& directory, const std::string& name) {
    request.connection.retries.end(request.sender);
    const InodeRef victim = directory.entries.inode_named(name);
    CO_TRY(co_await request.will_change(victim));
    // It may be held with O_PATH, which the daemon is not told of, and be read afterwards.
    if (victim && victim->attributes().type == FileType::symlink)
        (void)co_await vfs::read_link(*victim, request.caller());
    if (victim && victim->is_directory()) CO_TRY(co_await await_emptying(request.connection, *victim));
    co_return {};
}

// Linux applies the sticky bit before its own client sees the call, so EPERM comes before any other refusal.
Result<void> with_sticky_first(Request& request, const Inode& directory, const std::string& name,
                               Result<void> outcome) {
    if (outcome || (outcome.error().code() != EACCES && outcome.error().code() != EINVAL) ||
        (directory.attributes().permissions & S_ISVTX) == 0)
        return outcome;
    const InodeRef victim = directory.entries.inode_named(name);
    if (!victim || request.sender.uid == 0 || owns(request, directory) || owns(request, *victim))
        return outcome;
    return outcome.error().with_code(EPERM);
}

template <bool is_directory>
io::Task<void> remove(Request& request, InodeRef directory, std::string name) {
    CO_TRY(co_await prepare_removal(request, *directory, name));
    const Result<void> removed = co_await vfs::remove(*directory, request.credential(), name, is_directory);
    co_return with_sticky_first(request, *directory, name, removed);
}

io::Task<void> rename(Request& request, InodeRef from, std::string from_name, InodeRef to,
                      std::string to_name, unsigned flags) {
    // NFS can neither exchange names nor refuse to replace one.
    Result<void> renamed = Error(Layer::usage, EINVAL);
    if (flags == 0) {
        CO_TRY(co_await request.will_change(from->entries.inode_named(from_name)));
        CO_TRY(co_await prepare_removal(request, *to, to_name));
        renamed = co_await vfs::rename(*from, request.credential(), from_name, *to, to_name);
    }
    co_return with_sticky_first(request, *to, to_name, with_sticky_first(request, *from, from_name, renamed));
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
