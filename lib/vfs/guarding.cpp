// Which directories shut someone out. The kernel checks no permission on its way through the names that it
// has cached, so it may cache those, and what lies below, only in the other directories. Under Kerberos
// every directory shuts out whoever has no ticket.
#include <sys/stat.h>

#include <climits>

#include "lib/proto/backend.hpp"
#include "lib/vfs/operations.hpp"
#include "rpc/xdr/decoder.hpp"

namespace nfsrdma::vfs {
namespace {

bool posix_acl_lets_all_search(std::string_view value) {
    const Result<PosixAcl> acl = PosixAcl::of_xattr(value);
    return acl && std::ranges::all_of(acl->entries(),
                                      [](const AclEntry& entry) { return (entry.rights & S_IXOTH) != 0; });
}

// The first entry that matches a user and names the right decides (RFC 8881, section 6.2.1).
bool nfs4_acl_lets_all_search(std::string_view acl) {
    constexpr uint32_t allow = 0;
    constexpr uint32_t deny = 1;
    constexpr uint32_t inherit_only = 0x8;
    constexpr uint32_t execute = 0x20;
    xdr::Decoder decoder(std::as_bytes(std::span(acl)));
    for (auto left = decoder.read<uint32_t>(); left > 0 && decoder.ok(); --left) {
        uint32_t type = 0;
        uint32_t flags = 0;
        uint32_t rights = 0;
        xdr::String<UINT16_MAX> who;
        decoder(type, flags, rights, who);
        if ((flags & inherit_only) != 0 || (rights & execute) == 0) continue;
        if (type == deny) return false;
        if (type == allow && who.value == "EVERYONE@") return true;
    }
    return false;
}

bool can_be_skipped_by_the_refused(const Inode& directory) {
    return directory.entries.is_guarded() && directory.entries.may_be_skipped();
}

io::Task<void> ask_for_acl(Inode& directory, rpc::SharedCredential credential) {
    Superblock& superblock = directory.superblock;
    const bool is_posix = !superblock.backend().extensions();
    const std::string name = is_posix ? "system.posix_acl_access" : "system.nfs4_acl";
    const Moment asked = superblock.now();
    const Result<std::string> acl = co_await get_xattr(directory, credential, name);
    const int code = acl ? 0 : acl.error().code();
    // A server that keeps no NFSv4 ACLs may answer with an empty one.
    const bool is_unsupported = code == EOPNOTSUPP || (acl && !is_posix && acl->size() <= xdr::unit);
    if (!acl && !is_unsupported && code != ENODATA && acl.error().layer() != Layer::nfs)
        co_return acl.error();

    bool lets_all_search = is_unsupported || code == ENODATA;
    if (acl && !is_unsupported)
        lets_all_search = is_posix ? posix_acl_lets_all_search(*acl) : nfs4_acl_lets_all_search(*acl);
    if (&directory == &superblock.root() && !superblock.shows_acls) superblock.shows_acls = !is_unsupported;
    directory.entries.learn_acl(lets_all_search, asked);
    co_return {};
}

} // namespace

// The answer itself may show that the directory has changed, and so be put in doubt.
io::Task<void> examine_acl(Inode& directory, rpc::SharedCredential credential) {
    CO_TRY(co_await ask_for_acl(directory, credential));
    if (directory.entries.needs_acl()) co_return co_await ask_for_acl(directory, credential);
    co_return {};
}

bool may_be_reached_unasked(const Inode& inode) {
    const Superblock& superblock = inode.superblock;
    if (!superblock.policy().is_shared) return false;
    if (inode.needs_ticket()) return true;
    if (&inode == &superblock.root()) return false;
    if (!superblock.shows_acls.value_or(false) || inode.entries.is_exposed()) return true;
    for (const Dentry& name : inode.names) {
        const Inode* directory = name.directory;
        // Where each name is looked up, the whole way to it is checked.
        for (int depth = 0; directory != nullptr && directory->entries.may_be_skipped(); ++depth) {
            if (can_be_skipped_by_the_refused(*directory) || depth == PATH_MAX) return true;
            directory = directory->parent();
        }
    }
    return false;
}

} // namespace nfsrdma::vfs
