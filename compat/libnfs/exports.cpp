// The list of a server's exports.
#include <cstring>

#include "compat/libnfs/call.hpp"

using namespace nfsrdma::libnfs;

namespace {

constexpr int rpc_success = 0;
constexpr int rpc_error = 1;

char* duplicate(const char* text) {
    char* copy = strdup(text);
    if (copy == nullptr) throw std::bad_alloc();
    return copy;
}

struct ExportList {
    ExportList() = default;
    ExportList(const ExportList&) = delete;
    ExportList& operator=(const ExportList&) = delete;
    ~ExportList() {
        nfsrdma_free_exports(found);
        mount_free_export_list(converted);
    }

    void convert() {
        exportnode** end = &converted;
        for (const nfsrdma_export* each = found; each != nullptr; each = each->next) {
            exportnode* node = *end = new exportnode{};
            end = &node->ex_next;
            node->ex_dir = duplicate(each->path);
            groupnode** last_group = &node->ex_groups;
            for (const char* const* name = each->clients; name != nullptr && *name != nullptr; ++name) {
                groupnode* group = *last_group = new groupnode{};
                last_group = &group->gr_next;
                group->gr_name = duplicate(*name);
            }
        }
    }

    nfsrdma_export* found = nullptr;
    exportnode* converted = nullptr;
};

// The callback may take the list, by leaving null in its place.
Job list_exports(Call& call, const char* server) {
    nfs_context& nfs = call.context;
    if (!nfs.is_mounted || server == nullptr || nfs.server != server) {
        if (nfs.is_mounted) co_return call.refuse(EISCONN, "the context is in use with another server");
        if (const int status = nfs.prepare_client(server, call.blocks()); status < 0) co_return status;
    }
    ExportList list;
    co_await call.must(TWINS(list_exports), nfs.client, &list.found);
    list.convert();
    co_return Outcome(0, &list.converted);
}

struct RpcCallback {
    rpc_cb function;
    void* user_data;
};

} // namespace

exportnode* mount_getexports(const char* server) {
    return mount_getexports_timeout(server, -1);
}

exportnode* mount_getexports_timeout(const char* server, int milliseconds) {
    nfs_context* nfs = nfs_init_context();
    if (nfs == nullptr) return nullptr;
    nfs_set_timeout(nfs, milliseconds);
    exportnode* list = nullptr;
    const nfs_cb take = [](int, nfs_context*, void* data, void* output) {
        std::swap(*static_cast<exportnode**>(data), *static_cast<exportnode**>(output));
    };
    // The program has no context to ask for the cause.
    if (start(Caller{nfs, take, &list, true}, list_exports, server) < 0) warn("", nfs_get_error(nfs));
    nfs_destroy_context(nfs);
    return list;
}

int mount_getexports_async(rpc_context* rpc, const char* server, rpc_cb callback, void* user_data) {
    nfs_context* nfs = context_of(rpc);
    auto* target = new (std::nothrow) RpcCallback{callback, user_data};
    if (target == nullptr) return -ENOMEM;
    const nfs_cb forward = [](int status, nfs_context* context, void* data, void* owned) {
        const std::unique_ptr<RpcCallback> to(static_cast<RpcCallback*>(owned));
        to->function(context, status < 0 ? rpc_error : rpc_success, data, to->user_data);
    };
    const int status =
        start(asynchronous(nfs, callback != nullptr ? forward : nullptr, target), list_exports, server);
    if (status < 0) delete target;
    return status;
}

void mount_free_export_list(exportnode* list) {
    while (list != nullptr) {
        const std::unique_ptr<exportnode> node(std::exchange(list, list->ex_next));
        std::free(node->ex_dir);
        for (groupnode* groups = node->ex_groups; groups != nullptr;) {
            const std::unique_ptr<groupnode> group(std::exchange(groups, groups->gr_next));
            std::free(group->gr_name);
        }
    }
}
