// A context's life, its event loop, mounting, and the list of exports.
#include <poll.h>

#include <cstdio>
#include <cstring>

#include "lib/libnfs/call.hpp"
#include "lib/libnfs/refusal.h"

using namespace nfsrdma::libnfs;

void nfsrdma::libnfs::warn(const char* subject, const char* line) {
    (void)std::fprintf(stderr, "nfsrdma: %s%s\n", subject, line);
}

void nfsrdma_libnfs_refuse(const char* function, void* context, int* has_warned) {
    std::array<char, 160> line{};
    (void)std::snprintf(line.data(), line.size(),
                        "%s() is not provided: nfsrdma replaces only libnfs's high-level API", function);
    if (context != nullptr) static_cast<nfs_context*>(context)->fail(-ENOSYS, line.data());
    if (__atomic_exchange_n(has_warned, 1, __ATOMIC_RELAXED) == 0) warn("", line.data());
    errno = ENOSYS;
}

int nfs_context::fail(int status, const char* message) noexcept {
    const std::scoped_lock lock(text_mutex);
    (void)std::snprintf(error.data(), error.size(), "%s", message);
    return status;
}

void nfs_context::deliver(nfs_cb callback, int status, void* data, void* user_data) {
    --pending;
    ++callback_depth;
    callback(status, this, status < 0 ? error.data() : data, user_data);
    --callback_depth;
}

int nfs_context::prepare_client(const char* host, bool blocks) {
    if (host == nullptr || *host == '\0') return fail(-EINVAL, "the server is missing");
    if (std::strpbrk(host, "/?") != nullptr) return fail(-EINVAL, "a server's name cannot hold / or ?");
    if (const char* obstacle = settings.obstacle()) return fail(-EOPNOTSUPP, obstacle);
    std::string url = settings.url_of(host);
    if (client != nullptr && url == client_url) return 0;
    if (client != nullptr && (pending > (blocks ? 0 : 1) || is_in_callback()))
        return fail(-EBUSY, "the context is still in use with other settings or another server");
    if (!open_files::of(*this).empty()) return fail(-EBUSY, "files of the former mount are still open");
    disconnect();
    const char* options = std::getenv("NFSRDMA_OPTIONS"); // NOLINT(concurrency-mt-unsafe): only setenv races
    if (const int status = check(nfsrdma_create(url.c_str(), options, &client)); status < 0) return status;
    client_url = std::move(url);
    nfsrdma_set_timeout(client, settings.timeout_ms);
    // A program that waits out an outage would otherwise seem to hang for no reason.
    const auto log = [](const char* line, void*) { warn("", line); };
    return check(nfsrdma_set_log(client, log, nullptr));
}

void nfs_context::disconnect() {
    if (client == nullptr) return;
    const bool was_closing = std::exchange(is_closing, true);
    transfers.submit_deferred();
    open_files::remove_all(*this);
    const int status = nfsrdma_disconnect(client);
    // EBADF is a forked child's answer, and the data is its parent's.
    if (status < 0 && status != -EBADF) warn("closing a libnfs context: ", nfsrdma_error());
    client = nullptr;
    // Opens that were in progress have ended since.
    open_files::remove_all(*this);
    transfers.buffers.forget_registered();
    is_closing = was_closing;
}

std::string nfs_context::setting(const char* name) const {
    std::array<char, 64> text{};
    if (client != nullptr) nfsrdma_setting(client, name, text.data(), text.size());
    return text.data();
}

std::string nfs_context::absolute(const char* path) {
    if (path[0] == '/') return path;
    const std::scoped_lock lock(text_mutex);
    return folder == "/" || path[0] == '\0' ? folder + path : folder + "/" + path;
}

void nfs_context::change_folder(std::string path) {
    const std::scoped_lock lock(text_mutex);
    folder = std::move(path);
}

namespace {

constexpr int rpc_success = 0;
constexpr int rpc_error = 1;

Job mount(Call& call, const char* server, const char* path) {
    nfs_context& nfs = call.context;
    if (nfs.is_mounted) co_return call.refuse(EISCONN, "the context has mounted an export already");
    if (path == nullptr) co_return call.refuse(EINVAL, "the export's path is NULL");
    // The arguments may be what nfs_get_server() and nfs_get_export() gave.
    const std::string host = server != nullptr ? server : "";
    const std::string exported = path;
    const std::string rooted = exported.starts_with('/') ? exported : "/" + exported;
    if (const int status = nfs.prepare_client(host.c_str(), call.blocks()); status < 0) co_return status;
    nfs.server = host;
    nfs.exported = exported;
    nfs.mounted_identity = nfs.settings.identity();
    co_await call.must(TWINS(mount), nfs.client, rooted.c_str());
    nfs.client_url.clear();
    nfs.change_folder("/");
    nfs.is_mounted = true;
    co_return 0;
}

// The connection stays until the context ends: with libnfs, programs may close files after this.
Job unmount(Call& call) {
    if (!call.context.is_mounted) co_return call.refuse(ENOTCONN, "the context has not mounted an export");
    const std::vector<std::shared_ptr<nfsfh>> files = open_files::of(call.context);
    for (const std::shared_ptr<nfsfh>& file : files) {
        Turn turn(call, *file);
        co_await turn.wait();
        if (file->handle != nullptr && file->was_written) co_await call.must(TWINS(fsync), file->handle);
    }
    call.context.is_mounted = false;
    co_return 0;
}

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

nfs_context* nfs_init_context() {
    try {
        return new nfs_context;
    } catch (const std::bad_alloc&) {
        return nullptr;
    }
}

void nfs_destroy_context(nfs_context* nfs) {
    if (nfs == nullptr) return;
    nfs->is_closing = true;
    if (nfs->is_in_callback()) return; // nfs_service() finishes the job
    nfs->disconnect();
    delete nfs;
}

char* nfs_get_error(nfs_context* nfs) {
    static char no_context[] = "the context is NULL";
    return nfs != nullptr ? nfs->error.data() : no_context;
}

int nfs_get_fd(nfs_context* nfs) {
    return nfs->client != nullptr ? std::max(nfs->check(nfsrdma_fd(nfs->client)), -1) : -1;
}

// A program asks this just before it sleeps, so what it has started must leave now.
int nfs_which_events(nfs_context* nfs) {
    nfs->transfers.submit_deferred();
    return POLLIN;
}

int nfs_service(nfs_context* nfs, int events) {
    if (nfs->client == nullptr || nfs->is_closing) return 0;
    nfs->transfers.submit_deferred();
    const bool drains = nfs->fio_queue.must_drain(nfs->pending, events);
    int status = nfs->check(nfsrdma_service(nfs->client, drains ? -1 : 0));
    while (drains && status > 0 && nfs->pending > 0) status = nfs->check(nfsrdma_service(nfs->client, -1));
    if (nfs->is_closing) nfs_destroy_context(nfs);
    return status < 0 ? -1 : 0;
}

int nfs_queue_length(nfs_context* nfs) {
    return nfs->pending;
}

// Blocking calls need no such thread, and libnfsrdma's own never runs a callback.
int nfs_mt_service_thread_start(nfs_context* nfs) {
    if (nfs->pending > 0) return nfs->fail(-1, "asynchronous calls are in progress");
    nfs->expects_service_thread = true;
    return 0;
}

void nfs_mt_service_thread_stop(nfs_context* nfs) {
    nfs->expects_service_thread = false;
}

rpc_context* nfs_get_rpc_context(nfs_context* nfs) {
    return nfs;
}

rpc_context* rpc_init_context() {
    return nfs_init_context();
}

void rpc_destroy_context(rpc_context* rpc) {
    nfs_destroy_context(context_of(rpc));
}

char* rpc_get_error(rpc_context* rpc) {
    return nfs_get_error(context_of(rpc));
}

int rpc_get_fd(rpc_context* rpc) {
    return nfs_get_fd(context_of(rpc));
}

int rpc_which_events(rpc_context* rpc) {
    return nfs_which_events(context_of(rpc));
}

int rpc_service(rpc_context* rpc, int events) {
    return nfs_service(context_of(rpc), events);
}

int rpc_queue_length(rpc_context* rpc) {
    return nfs_queue_length(context_of(rpc));
}

DEFINE_TWINS(nfs_mount, (const char* server, const char* path), start, mount, server, path)

int nfs_umount(nfs_context* nfs) {
    return start(blocking(nfs), unmount);
}

int nfs_umount_async(nfs_context* nfs, nfs_cb callback, void* user_data) {
    return start(asynchronous(nfs, callback, user_data), unmount);
}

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
