// Extended attributes, and the POSIX ACLs that Linux shows among them.
#include <sys/xattr.h>
#include <unistd.h>

#include "lib/config/text.hpp"
#include "lib/proto/backend.hpp"
#include "lib/vfs/operations.hpp"

namespace nfsrdma::vfs {
namespace {

constexpr std::string_view access_acl_name = "system.posix_acl_access";
constexpr std::string_view default_acl_name = "system.posix_acl_default";

Result<void> check_may_have_posix_acls(const Inode& inode) {
    if (inode.attributes().type == FileType::symlink) return Error(Layer::usage, EOPNOTSUPP);
    return inode.superblock.backend().check_posix_acls();
}

// After this client has changed a directory's entries, the ACLs may be newer than the inode's attributes.
bool still_hold(const KnownAcls& known, const Inode& inode) {
    const Attributes& attributes = inode.attributes();
    if (attributes.permissions != known.permissions || attributes.change > known.change) return false;
    if (inode.superblock.loop().now() < known.expiry) return true;
    return !known.has_followed_changes && attributes.change == known.change &&
           inode.trust_left() > io::Duration();
}

io::Task<FoundAcls> fetch_acls(Inode& inode, Caller caller) {
    Superblock& superblock = inode.superblock;
    const Moment asked = superblock.now();
    CO_ASSIGN(const FoundAcls found,
              co_await superblock.backend().get_posix_acls(caller, inode.handle, inode.is_directory()));
    inode.learn_aside(found.attributes, asked);
    if (superblock.has_kernel() && asked > inode.changed()) {
        inode.known_acls = std::make_unique<KnownAcls>(KnownAcls{found.acls, found.attributes.change,
                                                                 found.attributes.permissions,
                                                                 superblock.loop().now() + inode.lifetime()});
    }
    co_return found;
}

io::Task<void> fetch_acls_unasked(InodeRef inode, rpc::SharedCredential credential) {
    const Caller caller{credential.get()};
    inode->has_acls_coming = true;
    (void)co_await fetch_acls(*inode, caller);
    inode->has_acls_coming = false;
    inode->superblock.acls_arrived.notify_all();
    co_return {};
}

io::Task<std::string> get_posix_acl(Inode& inode, Caller caller, const std::string& name) {
    CO_TRY(check_may_have_posix_acls(inode));
    CO_ASSIGN(const PosixAcls acls, co_await inode.posix_acls(caller));
    const PosixAcl& acl = name == access_acl_name ? acls.access : acls.handed_down;
    if (acl.empty()) co_return Error(Layer::usage, ENODATA);
    co_return acl.to_xattr();
}

// An empty ACL removes the one that is there. The protocol replaces both of a directory's at once, and has
// the mode in place of none. What is sent back of these is never from the cache, or it could undo another
// client's change.
io::Task<void> set_posix_acl(Inode& inode, Caller caller, const std::string& name, std::string_view value) {
    Superblock& superblock = inode.superblock;
    CO_TRY(check_may_have_posix_acls(inode));
    CO_ASSIGN(const PosixAcl acl, PosixAcl::of_xattr(value));
    if (name == default_acl_name && !inode.is_directory()) {
        if (acl.empty()) co_return {};
        co_return Error(Layer::usage, EACCES, "only a directory can have a default ACL");
    }
    const std::string no_name;
    CO_ASSIGN(const auto turn, co_await superblock.name_locks.to_change(inode.handle, no_name));
    CO_TRY(co_await inode.write_out());
    FoundAcls wanted{{}, inode.attributes()};
    if (inode.is_directory() || acl.empty()) {
        CO_ASSIGN(wanted, co_await fetch_acls(inode, caller));
    }
    (name == access_acl_name ? wanted.acls.access : wanted.acls.handed_down) = acl;
    if (wanted.acls.access.empty()) wanted.acls.access = PosixAcl::of_mode(wanted.attributes.permissions);

    const Entry file{inode.handle, wanted.attributes};
    const Moment asked = superblock.now();
    const Result<Attributes> changed =
        co_await superblock.backend().set_posix_acls(caller, file, wanted.acls);
    inode.known_acls.reset();
    if (changed) inode.learn_change(*changed, asked);
    inode.note_rights_changed();
    CO_TRY(changed);
    co_return {};
}

io::Task<std::string> list_posix_acls(Inode& inode, Caller caller) {
    if (!check_may_have_posix_acls(inode)) co_return std::string();
    const Result<PosixAcls> acls = co_await inode.posix_acls(caller);
    if (!acls && acls.error().code() != EOPNOTSUPP) co_return acls.error();
    std::vector<std::string> names;
    if (acls && !acls->access.empty()) names.emplace_back(access_acl_name);
    if (acls && !acls->handed_down.empty()) names.emplace_back(default_acl_name);
    co_return text::terminate_each(names);
}

// Linux's xattr_permission() comes before a file system can refuse a name. `mode` is
// access(2)'s. The kernel's client leaves writing to a directory for the server to check.
template <class T>
io::Task<T> refusing_first(Inode& inode, rpc::SharedCredential credential, const std::string& name, int mode,
                           io::Task<T> operation) {
    Result<T> outcome = co_await operation;
    const bool is_unchecked = name.starts_with("system.") || name.starts_with("security.") ||
                              name.starts_with("trusted.") || (mode == W_OK && inode.is_directory());
    if (!outcome && (outcome.error().code() == EOPNOTSUPP || outcome.error().code() == EINVAL) &&
        !is_unchecked)
        CO_TRY(co_await check_access(inode, credential, mode));
    co_return outcome;
}

io::Task<std::string> get_other(Inode& inode, Caller caller, const std::string& name) {
    CO_ASSIGN(Extensions* const server, inode.superblock.backend().extensions());
    co_return co_await server->get_xattr(caller, inode.handle, name);
}

// An ACL changes the mode and everyone's rights, and could refuse the writes that are still buffered.
io::Task<void> set_other(Inode& inode, Caller caller, const std::string& name, const std::string& value,
                         XattrMode mode) {
    CO_ASSIGN(Extensions* const server, inode.superblock.backend().extensions());
    if (name.starts_with("system.")) CO_TRY(co_await inode.write_out());
    const Result<void> outcome = co_await server->set_xattr(caller, inode.handle, name, value, mode);
    inode.note_rights_changed();
    co_return outcome;
}

io::Task<void> remove_other(Inode& inode, Caller caller, const std::string& name) {
    CO_ASSIGN(Extensions* const server, inode.superblock.backend().extensions());
    const Result<void> outcome = co_await server->remove_xattr(caller, inode.handle, name);
    inode.note_rights_changed();
    co_return outcome;
}

} // namespace

bool is_posix_acl(std::string_view name) {
    return name == access_acl_name || name == default_acl_name;
}

void prefetch_posix_acls(Inode& inode, const rpc::SharedCredential& credential) {
    if (inode.has_acls_coming || inode.trust_left() == io::Duration() || !check_may_have_posix_acls(inode) ||
        (inode.known_acls && still_hold(*inode.known_acls, inode)))
        return;
    Superblock& superblock = inode.superblock;
    superblock.background.spawn(fetch_acls_unasked(inode.ref(), credential).under(&superblock.prefetching));
}

io::Task<PosixAcls> Inode::posix_acls(Caller caller) {
    while (has_acls_coming) CO_TRY(co_await superblock.acls_arrived.wait_unless_cancelled());
    if (known_acls && still_hold(*known_acls, *this)) co_return known_acls->acls;
    CO_ASSIGN(const FoundAcls found, co_await fetch_acls(*this, caller));
    co_return found.acls;
}

io::Task<std::string> get_xattr(Inode& inode, rpc::SharedCredential credential, const std::string& name) {
    const Caller caller{credential.get()};
    auto getting = is_posix_acl(name)
                       ? get_posix_acl(inode, caller, name)
                       : refusing_first(inode, credential, name, R_OK, get_other(inode, caller, name));
    co_return co_await getting;
}

// As on Linux, the flags mean nothing for a POSIX ACL.
io::Task<void> set_xattr(Inode& inode, rpc::SharedCredential credential, const std::string& name,
                         const std::string& value, int flags) {
    if (flags != 0 && flags != XATTR_CREATE && flags != XATTR_REPLACE)
        co_return Error(Layer::usage, EINVAL, "the flags must be 0, XATTR_CREATE or XATTR_REPLACE");
    CO_TRY(inode.superblock.check_writable());
    const Caller caller{credential.get()};
    if (is_posix_acl(name)) co_return co_await set_posix_acl(inode, caller, name, value);
    const XattrMode mode = flags == XATTR_CREATE    ? XattrMode::create
                           : flags == XATTR_REPLACE ? XattrMode::replace
                                                    : XattrMode::either;
    auto setting = refusing_first(inode, credential, name, W_OK, set_other(inode, caller, name, value, mode));
    co_return co_await setting;
}

io::Task<void> remove_xattr(Inode& inode, rpc::SharedCredential credential, const std::string& name) {
    CO_TRY(inode.superblock.check_writable());
    const Caller caller{credential.get()};
    auto removing = is_posix_acl(name)
                        ? set_posix_acl(inode, caller, name, "")
                        : refusing_first(inode, credential, name, W_OK, remove_other(inode, caller, name));
    co_return co_await removing;
}

// The kernel's client lists nothing for a symbolic link.
io::Task<std::string> list_xattrs(Inode& inode, Caller caller) {
    if (inode.attributes().type == FileType::symlink) co_return std::string();
    const Result<Extensions*> server = inode.superblock.backend().extensions();
    if (!server) co_return co_await list_posix_acls(inode, caller);
    CO_ASSIGN(const auto names, co_await (*server)->list_xattrs(caller, inode.handle));
    co_return text::terminate_each(names);
}

} // namespace nfsrdma::vfs
