// A context's life and its event loop.
#include "compat/libnfs/context.hpp"

#include <poll.h>

#include <cstdio>
#include <cstring>
#include <utility>

#include "compat/libnfs/refusal.h"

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
    if (!open_files.all().empty()) return fail(-EBUSY, "files of the former mount are still open");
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
    open_files.remove_all();
    const int status = nfsrdma_disconnect(client);
    // EBADF is a forked child's answer, and the data is its parent's.
    if (status < 0 && status != -EBADF) warn("closing a libnfs context: ", nfsrdma_error());
    client = nullptr;
    // Opens that were in progress have ended since.
    open_files.remove_all();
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
