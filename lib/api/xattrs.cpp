// The C API's extended attributes.
#include "lib/api/operation.hpp"

using namespace nfsrdma;
using namespace nfsrdma::api;

namespace {

Result<uint64_t> copy_value(const std::string& value, void* destination, size_t size) {
    if (size == 0) return value.size();
    TRY(check_buffer(destination, size));
    if (value.size() > size) return Error(Layer::usage, ERANGE, "the buffer is too small");
    return value.copy(static_cast<char*>(destination), size);
}

Job get_value(nfsrdma_client& client, std::string path, std::string name, void* value, size_t size) {
    CO_ASSIGN(const vfs::InodeRef inode, co_await client.pathnames->find(path));
    CO_ASSIGN(const std::string found, co_await vfs::get_xattr(*inode, client.pathnames->credential, name));
    co_return copy_value(found, value, size);
}

Action set_value(nfsrdma_client& client, std::string path, std::string name, const void* value, size_t size,
                 int flags) {
    CO_TRY(check_buffer(value, size));
    CO_ASSIGN(const vfs::InodeRef inode, co_await client.pathnames->find(path));
    const std::string bytes(size > 0 ? static_cast<const char*>(value) : "", size);
    co_return co_await vfs::set_xattr(*inode, client.pathnames->credential, name, bytes, flags);
}

Action remove_value(nfsrdma_client& client, std::string path, std::string name) {
    CO_ASSIGN(const vfs::InodeRef inode, co_await client.pathnames->find(path));
    co_return co_await vfs::remove_xattr(*inode, client.pathnames->credential, name);
}

Job list_names(nfsrdma_client& client, std::string path, char* list, size_t size) {
    CO_ASSIGN(const vfs::InodeRef inode, co_await client.pathnames->find(path));
    CO_ASSIGN(const std::string names, co_await vfs::list_xattrs(*inode, client.pathnames->caller()));
    co_return copy_value(names, list, size);
}

} // namespace

DEFINE_TWINS(ssize_t, nfsrdma_getxattr,
             (nfsrdma_client* client, const char* path, const char* name, void* value, size_t size),
             get_value, client, path, name, value, size)
DEFINE_TWINS(int, nfsrdma_setxattr,
             (nfsrdma_client* client, const char* path, const char* name, const void* value, size_t size,
              int flags),
             set_value, client, path, name, value, size, flags)
DEFINE_TWINS(int, nfsrdma_removexattr, (nfsrdma_client* client, const char* path, const char* name),
             remove_value, client, path, name)
DEFINE_TWINS(ssize_t, nfsrdma_listxattr, (nfsrdma_client* client, const char* path, char* list, size_t size),
             list_names, client, path, list, size)
