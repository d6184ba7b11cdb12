// The C API's clients and their callbacks.
#include "lib/api/disconnect_watch.hpp"
#include "lib/api/exit.hpp"
#include "lib/api/files.hpp"
#include "lib/api/operation.hpp"
#include "lib/core/source.hpp"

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
    (void)co_await client.files().drain();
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

Job mount_path(nfsrdma_client& client, MountPath path) {
    if (client.mount) co_return Error(Layer::usage, EISCONN, "the client has a mount already");
    if (client.is_mounting) co_return Error(Layer::usage, EALREADY, "the client is mounting already");
    Options options = client.options;
    if (path) options.path = Source::clean_path(*path);
    if (!std::exchange(client.has_told_warnings, true))
        std::ranges::for_each(options.warnings, client.environment.warn);
    auto establishing = Mount::establish(client.environment, client.lanes, std::move(options));
    client.is_mounting = true;
    auto mount = co_await establishing;
    client.is_mounting = false;
    CO_ASSIGN(client.mount, std::move(mount));
    co_return 0;
}

Result<void> end_client(nfsrdma_client& client) {
    Engine& engine = *client.engine;
    // The timeout is a limit for one operation, and a deadline that has passed was meant for earlier ones.
    // Either would cut off the writing of what is buffered.
    client.timeout_ms = -1;
    const io::TimePoint deadline =
        thread_deadline() > std::chrono::steady_clock::now() ? thread_deadline() : io::never;
    engine.stop_keeper();
    while (!client.mount && engine.has_operations()) {
        nfsrdma_cancel_all(&client);
        engine.service(io::never);
    }
    if (!client.mount) return {};
    std::optional<DisconnectWatch> watch(std::in_place, client, deadline);
    while (engine.has_operations()) engine.service(io::never);
    return io::run(engine.loop(), shut_down(client, watch, deadline));
}

} // namespace

const char* nfsrdma_version() {
    return NFSRDMA_VERSION;
}

int nfsrdma_create(const char* url, const char* options, nfsrdma_client** client) {
    return guard({url, client}, [&]() -> Result<void> {
        *client = nullptr;
        TRY_ASSIGN(Options parsed, parse_options(url, options != nullptr ? options : ""));
        TRY_ASSIGN(auto engine, Engine::create());
        auto made = std::make_unique<nfsrdma_client>(std::move(engine), std::move(parsed));
        TRY_ASSIGN(made->lanes, start_lanes(made->environment, made->options.rdma.threads));
        TRY(made->engine->start_keeper("nfsrdma-keeper"));
        end_at_exit(*made);
        *client = made.release();
        return {};
    });
}

int nfsrdma_mount(nfsrdma_client* client, const char* path) {
    return block<int, Needs::nothing>(mount_path, client, path);
}

int nfsrdma_mount_async(nfsrdma_client* client, const char* path, nfsrdma_callback callback,
                        void* user_data) {
    return submit<Needs::nothing>({callback, user_data}, mount_path, client, path);
}

int nfsrdma_connect(const char* url, const char* options, nfsrdma_client** client) {
    if (const int created = nfsrdma_create(url, options, client); created < 0) return created;
    const int mounted = nfsrdma_mount(*client, nullptr);
    if (mounted < 0) nfsrdma_disconnect(std::exchange(*client, nullptr));
    return mounted;
}

int nfsrdma_disconnect(nfsrdma_client* client) {
    return guard({}, [&]() -> Result<void> {
        TRY(check_usable(client));
        if (client->engine->is_delivering())
            return Error(Layer::usage, EDEADLK, "a callback cannot disconnect its own client");
        return end_before_exit(*client, [client] {
            const std::unique_ptr<nfsrdma_client> owned(client);
            return end_client(*owned);
        });
    });
}

int nfsrdma_service(nfsrdma_client* client, int timeout_ms) {
    return guard({}, [&]() -> Result<size_t> {
        TRY(check_usable(client));
        if (timeout_ms <= 0) return client->engine->service(timeout_ms < 0 ? io::never : Engine::at_once);
        return client->engine->service(std::chrono::steady_clock::now() +
                                       std::chrono::milliseconds(timeout_ms));
    });
}

int nfsrdma_fd(nfsrdma_client* client) {
    return guard({}, [&]() -> Result<int> {
        TRY(check_usable(client));
        return client->engine->descriptor();
    });
}

int nfsrdma_begin_batch(nfsrdma_client* client) {
    return guard({}, [&]() -> Result<void> {
        TRY(check_usable(client));
        return client->engine->begin_batch();
    });
}

int nfsrdma_end_batch(nfsrdma_client* client) {
    return guard({}, [&]() -> Result<void> {
        TRY(check_usable(client));
        return client->engine->end_batch();
    });
}
