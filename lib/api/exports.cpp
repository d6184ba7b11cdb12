// The C API's list of a server's exports.
#include "lib/client/exports.hpp"

#include "lib/api/operation.hpp"

using namespace nfsrdma;
using namespace nfsrdma::api;

namespace {

// The list's head, which owns all of it.
struct ExportList : nfsrdma_export {
    explicit ExportList(std::vector<rpc::Export> found)
        : nfsrdma_export{},
          exports(std::move(found)),
          client_lists(exports.size()),
          others(exports.size() - 1) {
        for (size_t index = 0; index < exports.size(); ++index) {
            std::vector<const char*>& names = client_lists[index];
            for (const std::string& name : exports[index].clients) names.push_back(name.c_str());
            names.push_back(nullptr);
            nfsrdma_export& item = index == 0 ? *this : others[index - 1];
            item = {index < others.size() ? &others[index] : nullptr, exports[index].path.c_str(),
                    names.data()};
        }
    }

    std::vector<rpc::Export> exports;
    std::vector<std::vector<const char*>> client_lists;
    std::vector<nfsrdma_export> others;
};

Job list(nfsrdma_client& client, NeedsNoMount /*unmounted*/, nfsrdma_export*& exports) {
    exports = nullptr;
    CO_ASSIGN(auto found, co_await list_exports(client.environment, client.options, client.mount.get()));
    if (!found.empty()) exports = new ExportList(std::move(found));
    co_return 0;
}

} // namespace

DEFINE_TWINS(int, nfsrdma_list_exports, (nfsrdma_client* client, nfsrdma_export** exports), list, client,
             NeedsNoMount(), exports)

void nfsrdma_free_exports(nfsrdma_export* exports) {
    delete static_cast<ExportList*>(exports);
}
