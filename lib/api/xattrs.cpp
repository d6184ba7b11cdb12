// The C API's extended attributes.
#include "lib/api/files.hpp"
#include "lib/api/operation.hpp"
#include "lib/core/text.hpp"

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
    CO_ASSIGN(const Entry entry, co_await find(client, path));
    const Caller caller = client.caller();
    CO_ASSIGN(const std::string found, co_await client.backend().get_xattr(caller, entry.handle, name));
    co_return copy_value(found, value, size);
}

Job set_value(nfsrdma_client& client, std::string path, std::string name, const void* value, size_t size,
              int flags) {
    CO_TRY(check_buffer(value, size));
    CO_ASSIGN(const XattrMode mode, xattr_mode_of(flags));
    CO_TRY(client.files().check_writable());
    CO_ASSIGN(const Entry entry, co_await find(client, path));
    const Caller caller = client.caller();
    const std::string bytes(size > 0 ? static_cast<const char*>(value) : "", size);
    CO_TRY(co_await client.backend().set_xattr(caller, entry.handle, name, bytes, mode));
    co_return 0;
}

Job remove_value(nfsrdma_client& client, std::string path, std::string name) {
    CO_TRY(client.files().check_writable());
    CO_ASSIGN(const Entry entry, co_await find(client, path));
    const Caller caller = client.caller();
    CO_TRY(co_await client.backend().remove_xattr(caller, entry.handle, name));
    co_return 0;
}

Job list_names(nfsrdma_client& client, std::string path, char* list, size_t size) {
    CO_ASSIGN(const Entry entry, co_await find(client, path));
    const Caller caller = client.caller();
    CO_ASSIGN(const auto names, co_await client.backend().list_xattrs(caller, entry.handle));
    co_return copy_value(text::terminate_each(names), list, size);
}

} // namespace

ssize_t nfsrdma_getxattr(nfsrdma_client* client, const char* path, const char* name, void* value,
                         size_t size) {
    return block<ssize_t>(get_value, client, path, name, value, size);
}

int nfsrdma_getxattr_async(nfsrdma_client* client, const char* path, const char* name, void* value,
                           size_t size, nfsrdma_callback callback, void* user_data) {
    return submit({callback, user_data}, get_value, client, path, name, value, size);
}

int nfsrdma_setxattr(nfsrdma_client* client, const char* path, const char* name, const void* value,
                     size_t size, int flags) {
    return block(set_value, client, path, name, value, size, flags);
}

int nfsrdma_setxattr_async(nfsrdma_client* client, const char* path, const char* name, const void* value,
                           size_t size, int flags, nfsrdma_callback callback, void* user_data) {
    return submit({callback, user_data}, set_value, client, path, name, value, size, flags);
}

int nfsrdma_removexattr(nfsrdma_client* client, const char* path, const char* name) {
    return block(remove_value, client, path, name);
}

int nfsrdma_removexattr_async(nfsrdma_client* client, const char* path, const char* name,
                              nfsrdma_callback callback, void* user_data) {
    return submit({callback, user_data}, remove_value, client, path, name);
}

ssize_t nfsrdma_listxattr(nfsrdma_client* client, const char* path, char* list, size_t size) {
    return block<ssize_t>(list_names, client, path, list, size);
}

int nfsrdma_listxattr_async(nfsrdma_client* client, const char* path, char* list, size_t size,
                            nfsrdma_callback callback, void* user_data) {
    return submit({callback, user_data}, list_names, client, path, list, size);
}
