// Recording open files, and carrying on with what a former daemon has recorded.
#include <set>

#include "lib/proto/backend.hpp"
#include "lib/vfs/operations.hpp"

namespace nfsrdma::vfs {

void OpenFile::record_as(uint64_t key) {
    context_->ledger = inode_.superblock.environment.ledger;
    context_->key = key;
    if (context_->broken) context_->mark_broken();
    update_ledger();
}

void OpenFile::update_ledger() {
    if (context_->ledger == nullptr) return;
    record_.store(*context_->ledger, stored::OpenFile{context_->key,
                                                      {inode_.handle},
                                                      stored::User::of(*context_->credential),
                                                      mode().read,
                                                      mode().write,
                                                      mode().execute,
                                                      is_synchronous_,
                                                      has_lost_data_,
                                                      cursor_.at_sync,
                                                      cursor_.at_close,
                                                      cursor_.inherited});
}

// Which open's data was lost is not recorded, so each writer that has yet to hear of it fails its next write.
std::unique_ptr<OpenFile> OpenFile::inherit(Inode& inode, const stored::OpenFile& kept) {
    auto context = inode.superblock.backend().inherit_open(kept.user.credential(), inode.ref(),
                                                           {kept.reads, kept.writes, kept.executes});
    auto file =
        std::make_unique<OpenFile>(std::move(context), std::make_unique<SillyRenames::Hold>(inode), 0);
    file->is_synchronous_ = kept.is_synchronous;
    file->has_lost_data_ = kept.has_lost_data;
    file->cursor_ = {kept.seen_at_sync, kept.seen_at_close, kept.inherited};
    if (file->write_back_->errors().count() != kept.inherited)
        file->context_->write_error = file->unseen_by_sync();
    file->record_as(kept.key);
    return file;
}

void OpenFile::inherit_locks(const Takeover& takeover, const stored::FileLocks& kept) {
    locks().inherit(takeover, kept);
}

void OpenFile::note_lost_in_crash() {
    if (!mode().write) return;
    has_lost_data_ = true;
    context_->write_error = write_back_->errors().last();
    update_ledger();
}

io::Task<void> prepare_takeover(Superblock& superblock, Takeover& takeover) {
    return superblock.backend().prepare_takeover(takeover);
}

namespace {

Result<void> inherit_locks(Superblock& superblock, Takeover& takeover, const Inherited& inherited) {
    TRY_ASSIGN(const auto changes, takeover.heritage.all<stored::LockChange>());
    TRY_ASSIGN(const auto locks, takeover.heritage.all<stored::FileLocks>());
    TRY_ASSIGN(const auto broken, takeover.heritage.all<stored::BrokenOpen>());
    for (const stored::LockChange& change : changes)
        takeover.lock_changes[change.key].push_back(FileLock::of(change.lock));
    for (const stored::FileLocks& kept : locks) {
        if (inherited.files.contains(kept.open)) inherited.files.at(kept.open)->inherit_locks(takeover, kept);
    }
    for (const stored::BrokenOpen& kept : broken) {
        if (OpenContext* open = takeover.open(kept.open)) open->mark_broken();
    }
    return superblock.backend().take_over(takeover);
}

} // namespace

Result<Inherited> take_over(Superblock& superblock, Takeover& takeover) {
    TRY_ASSIGN(const auto losses, takeover.heritage.all<stored::Losses>());
    TRY_ASSIGN(const auto files, takeover.heritage.all<stored::OpenFile>());
    TRY_ASSIGN(const auto silly_names, takeover.heritage.all<stored::SillyName>());

    Inherited inherited;
    std::vector<std::shared_ptr<WriteBack>> write_backs; // until their files are open
    for (const stored::Losses& kept : losses) {
        if (takeover.has_lost(kept.handle)) continue;
        const InodeRef inode = superblock.inherit_inode(kept.handle.value, FileType::regular);
        write_backs.emplace_back(WriteBack::of(*inode))->inherit(kept);
        if (!kept.holds_data) continue;
        write_backs.back()->note_lost_in_crash();
        inherited.damaged.push_back(inode);
    }
    const std::set<InodeRef> damaged(inherited.damaged.begin(), inherited.damaged.end());
    for (const stored::OpenFile& kept : files) {
        if (takeover.has_lost(kept.handle)) continue;
        if (inherited.files.contains(kept.key)) return rpc::Heritage::damaged();
        const InodeRef inode = superblock.inherit_inode(kept.handle.value, FileType::regular);
        OpenFile& file = *(inherited.files[kept.key] = OpenFile::inherit(*inode, kept));
        if (damaged.contains(inode)) file.note_lost_in_crash();
        takeover.opens[kept.key] = &file.context();
    }
    TRY(inherit_locks(superblock, takeover, inherited));
    for (const stored::SillyName& kept : silly_names) {
        if (!takeover.has_lost(kept.file)) superblock.silly_renames.inherit(kept);
    }
    return inherited;
}

} // namespace nfsrdma::vfs
