// Opening and creating files.
#include <fcntl.h>
#include <sys/stat.h>

#include "lib/proto/backend.hpp"
#include "lib/vfs/operations.hpp"
#include "rpc/io/detachable.hpp"

namespace nfsrdma::vfs {
namespace {

using OwnedFile = std::unique_ptr<OpenFile>;

constexpr int max_create_races = 4;

OpenMode mode_of(int flags, bool to_execute) {
    const int access = flags & O_ACCMODE;
    return {.read = access != O_WRONLY, .write = access != O_RDONLY, .execute = to_execute};
}

DelegationId delegation_permitting(const Inode& inode, const rpc::Credential* credential, OpenMode mode) {
    const DelegationId delegation = inode.delegation();
    const KnownRights* known = delegation != DelegationId::none ? inode.rights_of(*credential) : nullptr;
    return known != nullptr && permits({known->rights, {}}, mode) ? delegation : DelegationId::none;
}

void learn_from(const Opened& opened, Inode& inode, Moment asked) {
    if (!opened.attributes) return;
    if (inode.superblock.policy().close_to_open || opened.delegation != DelegationId::none ||
        inode.trust_left() == io::Duration())
        inode.learn_aside(*opened.attributes, asked);
    if (opened.delegation == DelegationId::none) {
        if (opened.rights) inode.learn_rights({opened.context->credential, *opened.rights}, asked);
        return;
    }
    const bool is_unchanged = asked > inode.changed();
    inode.note_delegation(opened.delegation, *opened.attributes);
    if (opened.rights && is_unchanged)
        inode.learn_rights({opened.context->credential, *opened.rights}, inode.superblock.now());
}

// One time in a hundred looks coarse by chance, so the root's also speaks for its file system.
bool keeps_nanoseconds(const Inode& directory) {
    const auto has_fine_time = [](const Attributes& file) { return file.changed.nanoseconds % 100 != 0; };
    const Attributes& root = directory.superblock.backend().root().attributes;
    return has_fine_time(directory.attributes()) ||
           (directory.attributes().fsid == root.fsid && has_fine_time(root));
}

// Only a server that keeps times to the nanosecond can keep one. It is in the past, as an access time should
// be.
std::optional<Time> new_mark(const Inode& directory, NewMode mode) {
    Superblock& superblock = directory.superblock;
    // After a verifier the mode is set by itself, which takes other rights for these bits.
    if ((mode.permissions & (S_ISUID | S_ISGID)) != 0) return std::nullopt;
    if (!superblock.keeps_marks || !keeps_nanoseconds(directory)) return std::nullopt;
    return Time{superblock.time_of_day().seconds - 1,
                static_cast<uint32_t>(superblock.environment.random.next64() % std::nano::den)};
}

io::Task<void> truncate(OpenFile& file) {
    AttributeChanges empty;
    empty.size = 0;
    empty.modified.to = TimeChange::To::server_time;
    CO_TRY(co_await set_attributes(file.inode(), file.context().caller(), empty, &file.context()));
    file.forget_errors();
    file.inode().superblock.kernel().expire_attributes(file.inode());
    co_return {};
}

io::Task<void> close_owned(OwnedFile file) {
    co_return co_await file->close();
}

// The server is never asked to open a name that exists: such a file needs its permission checked,
// and its handle known before its state changes.
io::Task<OwnedFile> create_or_open(Inode& directory, const rpc::SharedCredential& credential,
                                   const std::string& name, int flags, Creation creation) {
    Superblock& superblock = directory.superblock;
    Backend& backend = superblock.backend();
    const Caller caller{credential.get()};
    const OpenMode mode = mode_of(flags, false);
    for (int race = 1;; ++race) {
        const Moment asked = superblock.now();
        const Result<Opened> made =
            co_await backend.create_new(credential, directory.handle, name, mode, creation);
        directory.note_changed();
        if (made) {
            auto& inode = static_cast<Inode&>(*made->context->inode);
            learn_from(*made, inode, asked);
            if (creation.mark && inode.attributes().accessed != *creation.mark)
                superblock.keeps_marks = false;
            co_return std::make_unique<OpenFile>(made->context, std::make_unique<SillyRenames::Hold>(inode),
                                                 flags);
        }
        const int code = made.error().code();
        if (creation.exclusive && code == EISDIR) co_return made.error().with_code(EEXIST);
        if (creation.exclusive || (code != EEXIST && code != EACCES && code != EROFS && code != EISDIR))
            co_return made.error();

        const Result<Entry> found = co_await backend.lookup(caller, directory.handle, name);
        if (found) {
            CO_TRY(check_openable(found->attributes.type));
            const InodeRef inode = superblock.inode_for(*found);
            inode->learn(found->attributes, asked);
            inode->found_at = std::make_unique<Place>(Place{directory.handle, name});
            co_return co_await open(*inode, credential, flags);
        }
        if (found.error().code() != ENOENT) co_return found.error();
        if (code != EEXIST || race == max_create_races) co_return made.error();
    }
}

} // namespace

bool opens_on_known_rights(const Inode& inode, const rpc::Credential& credential, int flags,
                           bool to_execute) {
    if (inode.superblock.backend().keeps_opens() || inode.attributes().type != FileType::regular)
        return false;
    const Attributes& attributes = inode.attributes();
    // An owner needs no leave to read back what this client has just written. A ticket may make a uid anyone.
    const bool reads_own = inode.keeps_written() && !inode.needs_ticket() &&
                           credential.identity().uid == attributes.uid &&
                           (attributes.permissions & S_IRUSR) != 0;
    const uint32_t known = recent_rights(inode, credential).value_or(reads_own ? rights::read : 0);
    return permits({known, attributes}, mode_of(flags, to_execute));
}

io::Task<OwnedFile> open(Inode& inode, rpc::SharedCredential credential, int flags, bool to_execute,
                         std::optional<Moment> began) {
    Superblock& superblock = inode.superblock;
    const OpenMode mode = mode_of(flags, to_execute);
    if (mode.write || (flags & O_TRUNC) != 0) CO_TRY(superblock.check_writable());
    auto hold = std::make_unique<SillyRenames::Hold>(inode);
    CO_TRY(co_await superblock.silly_renames.await_removals(inode));
    const Moment asked = superblock.now();
    const bool is_fresh = superblock.policy().close_to_open ? inode.is_current(began.value_or(asked))
                                                            : inode.trust_left() > io::Duration();
    const bool needs_server = !is_fresh || !opens_on_known_rights(inode, *credential, flags, to_execute);
    Opened opened;
    if (needs_server) {
        auto opening = superblock.backend().open(credential, inode.ref(), mode,
                                                 delegation_permitting(inode, credential.get(), mode));
        CO_ASSIGN(opened, co_await opening);
    } else {
        opened.context = std::make_shared<OpenContext>(inode.ref(), credential, mode);
    }
    auto file = std::make_unique<OpenFile>(opened.context, std::move(hold), flags);
    learn_from(opened, inode, asked);

    Result<void> outcome;
    if ((flags & O_TRUNC) != 0) {
        outcome = co_await truncate(*file);
    } else if (needs_server && !opened.attributes && !inode.has_unwritten() &&
               !inode.has_delegated_attributes()) {
        outcome = co_await revalidate(inode, opened.context->caller());
    }
    if (outcome) co_return file;
    auto discarding = discard(std::move(file));
    (void)co_await discarding;
    co_return outcome.error();
}

io::Task<Created> create(Inode& directory, rpc::SharedCredential credential, const std::string& name,
                         int flags, NewMode mode) {
    Superblock& superblock = directory.superblock;
    CO_TRY(superblock.check_writable());
    CO_TRY(check_name(name));
    const bool is_exclusive = (flags & O_EXCL) != 0;
    const Creation creation{mode, is_exclusive, is_exclusive ? new_mark(directory, mode) : std::nullopt};
    CO_ASSIGN(const auto guard, co_await superblock.name_locks.to_look(directory.handle, name));
    const Moment asked = superblock.now();
    Created created;
    CO_ASSIGN(created.file, co_await create_or_open(directory, credential, name, flags, creation));
    Inode& inode = created.file->inode();
    created.named = {inode.ref(), directory.entries.learn(name, inode, inode.attributes(), asked)};
    co_return created;
}

io::Task<void> discard(OwnedFile file) {
    io::TaskGroup& background = file->inode().superblock.background;
    return io::detachable(background, close_owned(std::move(file)), true);
}

} // namespace nfsrdma::vfs
