// The C API's clients and their callbacks.
#include "lib/api/disconnect_watch.hpp"
#include "lib/api/exit.hpp"
#include "lib/api/operation.hpp"
#include "lib/client/thread_count.hpp"
#include "lib/config/source.hpp"

using namespace nfsrdma;
using namespace nfsrdma::api;

namespace {

io::Task<void> shut_down(nfsrdma_client& client, std::optional<DisconnectWatch>& watch,
                         io::TimePoint deadline) {
    Result<void> outcome;
    client.open_directories.clear_and_dispose(std::default_delete<nfsrdma_dir>());
    while (!client.open_files.empty()) {
        auto closing = close_file(std::unique_ptr<nfsrdma_file>(&io::take_front(client.open_files)));
        const Result<void> closed = co_await closing;
        if (outcome) outcome = closed;
    }
    (void)co_await client.superblock().drain();
    // The rest holds no data, and has limits of its own.
    if (deadline == io::never) watch.reset();
    const Result<void> unmounted = co_await client.mount->unmount();
    if (outcome) outcome = client.unreported_close;
    co_return outcome ? unmounted : outcome;
}

// Nothing, for the URL's own.
struct MountPath : std::optional<std::string> {
    explicit MountPath(const char* path) {
        if (path != nullptr) emplace(path);
    }
};

Job mount_path(nfsrdma_client& client, NeedsNoMount /*unmounted*/, MountPath path) {
    if (client.mount) co_return Error(Layer::usage, EISCONN, "the client has a mount already");
    if (client.is_mounting) co_return Error(Layer::usage, EALREADY, "the client is mounting already");
    Options options = client.options;
    if (path) options.path = Source::clean_path(*path);
    if (!std::exchange(client.has_told_warnings, true)) {
        std::ranges::for_each(options.warnings, client.environment.warn);
        if (const std::string& obstacle = client.environment.tracer.obstacle(); !obstacle.empty())
            client.environment.warn("nfsrdma-stat cannot see this client: " + obstacle);
    }
    auto establishing = Mount::establish(client.environment, client.workers, std::move(options));
    client.is_mounting = true;
    auto mount = co_await establishing;
    client.is_mounting = false;
    CO_ASSIGN(client.mount, std::move(mount));
    client.pathnames.emplace(client.superblock(), client.mount->credential(), client.mount->options().path);
    co_return 0;
}

Result<void> end_client(nfsrdma_client& client) {
    SharedLoop& shared_loop = *client.shared_loop;
    // It is a limit for one operation, and would cut off the writing of what is buffered.
    client.timeout_ms = -1;
    const io::TimePoint deadline = deadline_for_ending();
    shared_loop.stop_progress_thread();
    while (!client.mount && shared_loop.has_operations()) {
        nfsrdma_cancel_all(&client);
        shared_loop.service(io::never);
    }
    if (!client.mount) return {};
    std::optional<DisconnectWatch> watch(std::in_place, client, deadline);
    while (shared_loop.has_operations()) shared_loop.service(io::never);
    return io::run(shared_loop.loop(), shut_down(client, watch, deadline));
}

} // namespace

const char* nfsrdma_version() {
    return NFSRDMA_VERSION;
}

int nfsrdma_create(const char* url, const char* options, nfsrdma_client** client) {
    return guard({url, client}, [&]() -> Result<void> {
        *client = nullptr;
        TRY_ASSIGN(Options parsed, parse_options(url, options != nullptr ? options : ""));
        if (parsed.mount.chooses_threads) parsed.rdma.threads = threads_for_protection(parsed);
        TRY_ASSIGN(auto shared_loop, SharedLoop::create());
        auto made = std::make_unique<nfsrdma_client>(std::move(shared_loop), std::move(parsed));
        TRY_ASSIGN(made->workers, start_workers(made->environment, made->options.rdma.threads));
        for (const auto& worker : made->workers) made->threads.emplace_back(worker->shared_loop());
        TRY(made->shared_loop->start_progress_thread("nfsrdma-loop"));
        end_at_exit(*made);
        *client = made.release();
        return {};
    });
}

DEFINE_TWINS(int, nfsrdma_mount, (nfsrdma_client* client, const char* path), mount_path, client,
             NeedsNoMount(), path)

int nfsrdma_connect(const char* url, const char* options, nfsrdma_client** client) {
    if (const int created = nfsrdma_create(url, options, client); created < 0) return created;
    const int mounted = nfsrdma_mount(*client, nullptr);
    if (mounted < 0) nfsrdma_disconnect(std::exchange(*client, nullptr));
    return mounted;
}

int nfsrdma_disconnect(nfsrdma_client* client) {
    return with_client(client, {}, [&]() -> Result<void> {
        if (client->shared_loop->is_delivering())
            return Error(Layer::usage, EDEADLK, "a callback cannot disconnect its own client");
        return end_before_exit(*client, [client] {
            const std::unique_ptr<nfsrdma_client> owned(client);
            return end_client(*owned);
        });
    });
}

int nfsrdma_service(nfsrdma_client* client, int timeout_ms) {
    return with_client(client, {}, [&]() -> Result<size_t> {
        if (timeout_ms <= 0)
            return client->shared_loop->service(timeout_ms < 0 ? io::never : SharedLoop::at_once);
        return client->shared_loop->service(std::chrono::steady_clock::now() +
                                            std::chrono::milliseconds(timeout_ms));
    });
}

int nfsrdma_fd(nfsrdma_client* client) {
    return with_client(client, {}, [&] { return client->shared_loop->descriptor(); });
}

int nfsrdma_begin_batch(nfsrdma_client* client) {
    return with_client(client, {}, [&] { return client->shared_loop->begin_batch(); });
}

int nfsrdma_end_batch(nfsrdma_client* client) {
    return with_client(client, {}, [&] { return client->shared_loop->end_batch(); });
}
