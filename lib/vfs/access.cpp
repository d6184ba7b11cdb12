// Access rights.
#include "lib/proto/backend.hpp"
#include "lib/vfs/operations.hpp"

namespace nfsrdma::vfs {
namespace {

const KnownRights* unexpired_rights(const Inode& inode, const rpc::Credential& credential) {
    const KnownRights* known = inode.rights_of(credential);
    return known != nullptr && inode.superblock.loop().now() < known->expiry ? known : nullptr;
}

} // namespace

io::Task<uint32_t> rights_of(Inode& inode, rpc::SharedCredential credential) {
    const KnownRights* known = unexpired_rights(inode, *credential);
    if (known != nullptr && known->is_whole) co_return known->rights;

    const Caller caller{credential.get()};
    const Moment asked = inode.superblock.now();
    CO_ASSIGN(const Granted granted, co_await inode.superblock.backend().access(caller, inode.handle));
    inode.learn_aside(granted.attributes, asked);
    inode.learn_rights({.credential = credential, .rights = granted.rights}, asked);
    co_return granted.rights;
}

std::optional<uint32_t> recent_rights(const Inode& inode, const rpc::Credential& credential) {
    const Superblock& superblock = inode.superblock;
    const KnownRights* known = inode.rights_of(credential);
    if (known == nullptr || !known->is_whole ||
        superblock.loop().now() >= known->learned + superblock.policy().files.most)
        return std::nullopt;
    return known->rights;
}

io::Task<void> check_access(Inode& inode, rpc::SharedCredential credential, int mode) {
    CO_ASSIGN(const uint32_t granted, co_await rights_of(inode, credential));
    if (!rights::cover(granted, mode, inode.attributes().type)) co_return Error(Layer::nfs, EACCES);
    co_return {};
}

io::Task<void> check_may_list(Inode& directory, rpc::SharedCredential credential) {
    if (directory.superblock.policy().close_to_open) directory.forget_rights();
    return check_access(directory, std::move(credential), R_OK);
}

io::Task<bool> may_search(Inode& directory, rpc::SharedCredential credential) {
    if (const KnownRights* known = unexpired_rights(directory, *credential))
        co_return (known->rights & rights::lookup) != 0;
    CO_ASSIGN(const uint32_t granted, co_await rights_of(directory, credential));
    co_return (granted & rights::lookup) != 0;
}

void note_searched(Inode& directory, const rpc::SharedCredential& credential, Moment asked) {
    const KnownRights* known = unexpired_rights(directory, *credential);
    if (asked > directory.answered() && (known == nullptr || (known->rights & rights::lookup) == 0))
        directory.learn_rights({.credential = credential, .rights = rights::lookup, .is_whole = false},
                               asked);
}

} // namespace nfsrdma::vfs
