// Attributes and link targets.
#include "lib/proto/backend.hpp"
#include "lib/vfs/operations.hpp"

namespace nfsrdma::vfs {
namespace {

constexpr int max_revalidations = 16;

using Learn = void (Inode::*)(const Attributes&, Moment);

// The server's size and times are right only once it has had our writes.
io::Task<Attributes> refresh(Inode& inode, Caller caller, Learn learn) {
    Backend& backend = inode.superblock.backend();
    if (inode.has_unwritten() && !inode.write_back->is_stalled()) CO_TRY(co_await inode.write_back->flush());
    const Moment asked = inode.superblock.now();
    const DelegationId delegation = backend.delegation_of(inode);
    Result<Attributes> attributes = inode.attributes();
    if (!inode.has_delegated_attributes()) attributes = co_await backend.get_attributes(caller, inode.handle);
    CO_TRY(attributes);
    (inode.*learn)(*attributes, asked);
    inode.note_delegation(delegation, *attributes);
    attributes->size = inode.reconcile(attributes->size, asked);
    co_return attributes;
}

// Servers let an owner write whatever the mode, for the sake of files that are open already.
io::Task<void> check_may_truncate(Inode& inode, Caller caller) {
    const Moment asked = inode.superblock.now();
    CO_ASSIGN(const Granted granted, co_await inode.superblock.backend().access(caller, inode.handle));
    if (granted.attributes.type == FileType::regular && (granted.rights & rights::modify) == 0)
        co_return Error(Layer::nfs, EACCES);
    inode.learn_aside(granted.attributes, asked);
    co_return {};
}

// By name, POSIX sets the times only if the size changes. Linux's server would set them anyway.
bool changes_nothing(const Inode& inode, const AttributeChanges& changes, Moment began) {
    const bool is_size_alone = !changes.permissions && !changes.uid && !changes.gid &&
                               changes.accessed.to == TimeChange::To::unchanged &&
                               changes.modified.to == TimeChange::To::unchanged;
    const bool is_busy = inode.has_unwritten() || inode.resizes > 0 ||
                         (inode.write_back != nullptr && inode.write_back->errors().has_unseen());
    return is_size_alone && !is_busy && inode.is_current(began) &&
           inode.attributes().type == FileType::regular && changes.size == inode.attributes().size;
}

// Data sent again after a server restart would undo a new size or time, so it is committed first.
io::Task<void> change_attributes(Inode& inode, Caller caller, const AttributeChanges& changes,
                                 OpenContext* file) {
    Superblock& superblock = inode.superblock;
    // An append that was placed at the old size must not land afterwards.
    while (changes.size && inode.appends > 0)
        CO_TRY(co_await superblock.size_settled.wait_unless_cancelled());
    const auto write_back = WriteBack::of(inode);
    CO_ASSIGN(const auto change, co_await write_back->begin_direct_change());
    CO_TRY(co_await inode.write_out());
    const Moment asked = superblock.now();
    const Result<Attributes> changed =
        co_await superblock.backend().set_attributes(caller, inode.handle, changes, file);
    if (changes.size) inode.drop_written();
    if (changes.permissions || changes.uid || changes.gid) inode.forget_rights();
    if (!changed) {
        inode.note_changed();
        co_return changed.error();
    }
    if (changes.size) inode.note_truncation(std::max(*changes.size, write_back->unstable_end()));
    // Nothing is missing from an empty file.
    if (changes.size == 0U) write_back->mark_errors_seen();
    inode.learn_change(*changed, asked);
    co_return {};
}

} // namespace

io::Task<Attributes> get_attributes(Inode& inode, Caller caller, bool is_forced) {
    if (!is_forced && inode.trust_left() > io::Duration()) co_return inode.attributes();
    if (inode.parent() != nullptr && may_be_in_listing(inode)) note_miss(*inode.parent());
    const Result<Attributes> refreshed = co_await refresh(inode, caller, &Inode::learn);
    // An answer that the inode could not put in order is still right for the call that asked.
    if (refreshed) co_return inode.superblock.has_kernel() ? inode.attributes() : *refreshed;
    if (refreshed.error().code() != ESTALE || !inode.is_unlinked()) co_return refreshed.error();
    // The caller reached it before its removal, and a local file system would still answer.
    Attributes last = inode.attributes();
    last.links = 0;
    co_return last;
}

io::Task<Attributes> refresh_aside(Inode& inode, Caller caller) {
    return refresh(inode, caller, &Inode::learn_aside);
}

io::Task<void> revalidate(Inode& inode, Caller caller) {
    const Moment start = inode.superblock.now();
    for (int round = 0; round < max_revalidations; ++round) {
        CO_TRY(co_await refresh_aside(inode, caller));
        if (inode.as_of() > start && !inode.is_stale()) co_return {};
    }
    co_return Error(Layer::nfs, EIO, "a file changes too often for its size to be known");
}

io::Task<void> set_attributes(Inode& inode, Caller caller, const AttributeChanges& changes,
                              OpenContext* file) {
    CO_TRY(inode.superblock.check_writable());
    if (changes.size && beyond_any_file(*changes.size, 0)) co_return Error(Layer::usage, EFBIG);
    OpenContext* writer = file != nullptr && file->mode.write ? file : nullptr;
    if (changes.size && writer == nullptr) {
        const Moment began = inode.superblock.now();
        CO_TRY(co_await check_may_truncate(inode, caller));
        if (changes_nothing(inode, changes, began)) co_return {};
    }

    if (changes.size) ++inode.resizes;
    const Result<void> outcome = co_await change_attributes(inode, caller, changes, writer);
    if (changes.size && --inode.resizes == 0) inode.superblock.size_settled.notify_all();
    co_return outcome;
}

io::Task<std::string> read_link(Inode& inode, Caller caller) {
    if (inode.link_target) co_return *inode.link_target;
    CO_ASSIGN(std::string target, co_await inode.superblock.backend().read_link(caller, inode.handle));
    inode.link_target = std::make_unique<std::string>(target);
    co_return target;
}

io::Task<SpaceUsage> space_usage(Inode& inode, Caller caller) {
    const Inode& asked = inode.is_unlinked() ? inode.superblock.root() : inode;
    return inode.superblock.backend().space_usage(caller, asked.handle);
}

} // namespace nfsrdma::vfs
