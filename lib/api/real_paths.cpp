// The C API's paths without links.
#include "lib/api/operation.hpp"

using namespace nfsrdma;
using namespace nfsrdma::api;

namespace {

Job find_real_path(nfsrdma_client& client, std::string path, char* resolved, size_t size) {
    const Caller caller = client.caller();
    CO_ASSIGN(const std::string text, co_await real_path(client.root(), caller, path));
    co_return copy_text(text, resolved, size);
}

} // namespace

int nfsrdma_realpath(nfsrdma_client* client, const char* path, char* resolved, size_t size) {
    return block(find_real_path, client, path, resolved, size);
}

int nfsrdma_realpath_async(nfsrdma_client* client, const char* path, char* resolved, size_t size,
                           nfsrdma_callback callback, void* user_data) {
    return submit({callback, user_data}, find_real_path, client, path, resolved, size);
}
