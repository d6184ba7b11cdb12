// The C API's clients, their memory and their callbacks.
#include "lib/api/handles.hpp"

using namespace nfsrdma;
using namespace nfsrdma::api;

namespace {

constexpr std::chrono::seconds patience_when_clean{5};
constexpr std::chrono::seconds patience_with_unwritten_data{30};
constexpr std::chrono::milliseconds progress_interval{250};

// Ends everything that waits for a server once no work has moved for a while. Replies alone would not
// do as a sign: a server can say "not now" for ever.
class DisconnectWatch {
public:
    DisconnectWatch(nfsrdma_client& client, io::TimePoint deadline)
        : client_(client),
          mount_(*client.mount),
          loop_(client.environment.loop),
          deadline_(deadline),
          last_progress_(loop_.now()),
          timer_(loop_, io::Callback::to<&DisconnectWatch::check>(this)) {
        timer_.start_at(std::min(deadline, last_progress_ + progress_interval));
    }

private:
    void check() {
        const io::TimePoint now = loop_.now();
        const std::array<uint64_t, 5> standing{mount_.backend().transfers, mount_.files().unstable_bytes(),
                                               mount_.files().background().running(),
                                               client_.activities.size(), client_.open_files.size()};
        if (std::exchange(standing_, standing) != standing) last_progress_ = now;
        const auto patience =
            mount_.files().unstable_bytes() > 0 ? patience_with_unwritten_data : patience_when_clean;
        if (now < deadline_ && now - last_progress_ < patience) {
            timer_.start_at(std::min(deadline_, now + progress_interval));
        } else {
            mount_.abort(Error(Layer::rpc, ESHUTDOWN,
                               "the client was disconnected while the server made no progress"));
        }
    }

    nfsrdma_client& client_;
    Mount& mount_;
    io::Loop& loop_;
    io::TimePoint deadline_;
    io::TimePoint last_progress_;
    std::array<uint64_t, 5> standing_{};
    io::Timer timer_;
};

io::Task<void> shut_down(nfsrdma_client& client, std::optional<DisconnectWatch>& watch) {
    Result<void> outcome;
    client.open_directories.clear_and_dispose(std::default_delete<nfsrdma_dir>());
    while (!client.open_files.empty()) {
        const std::unique_ptr<nfsrdma_file> file(&io::take_front(client.open_files));
        const Result<void> closed = co_await file->file->close();
        if (outcome) outcome = closed;
    }
    (void)co_await client.files().drain();
    // The rest holds no data, and has limits of its own.
    if (deadline_for(client) == io::never) watch.reset();
    const Result<void> unmounted = co_await client.mount->unmount();
    if (outcome) outcome = client.unreported_close;
    co_return outcome ? unmounted : outcome;
}

} // namespace

const char* nfsrdma_version() {
    return NFSRDMA_VERSION;
}

int nfsrdma_connect(const char* url, const char* options, nfsrdma_client** client) {
    return static_cast<int>(guard({url, client}, nullptr, [&]() -> Result<void> {
        *client = nullptr;
        TRY_ASSIGN(Options parsed, parse_options(url, options != nullptr ? options : ""));
        TRY_ASSIGN(auto engine, Engine::create());
        auto made = std::make_unique<nfsrdma_client>(std::move(engine));
        io::Loop& loop = made->engine->loop();
        TRY_ASSIGN(made->mount,
                   io::run(loop, as_activity(*made, deadline_for(*made), std::nullopt,
                                             Mount::establish(made->environment, std::move(parsed)))));
        if (auto started = made->engine->start_keeper(); !started) {
            (void)io::run(loop, made->mount->unmount());
            return started;
        }
        *client = made.release();
        return {};
    }));
}

int nfsrdma_disconnect(nfsrdma_client* client) {
    return static_cast<int>(guard({}, nullptr, [&]() -> Result<void> {
        TRY(check_usable(client));
        const std::unique_ptr<nfsrdma_client> owned(client);
        client->engine->stop_keeper();
        std::optional<DisconnectWatch> watch(std::in_place, *client, deadline_for(*client));
        while (client->engine->has_operations()) client->engine->service(io::never);
        return io::run(client->engine->loop(), shut_down(*client, watch));
    }));
}

int nfsrdma_describe(nfsrdma_client* client, char* text, size_t size) {
    return block_at_once(client, {}, [&]() -> io::Task<size_t> {
        co_return copy_text(client->mount->describe(), text, size);
    });
}

int nfsrdma_alloc(nfsrdma_client* client, size_t size, void** memory) {
    return block_at_once(client, {memory}, [&]() -> io::Task<void> {
        CO_ASSIGN(*memory, client->memory.allocate(size));
        co_return {};
    });
}

int nfsrdma_free(nfsrdma_client* client, void* memory) {
    return block_at_once(client, {memory},
                         [&]() -> io::Task<void> { co_return client->memory.release(memory); });
}

int nfsrdma_service(nfsrdma_client* client, int timeout_ms) {
    return static_cast<int>(guard({}, nullptr, [&]() -> Result<size_t> {
        TRY(check_usable(client));
        return client->engine->service(timeout_ms < 0 ? io::never
                                                      : std::chrono::steady_clock::now() +
                                                            std::chrono::milliseconds(timeout_ms));
    }));
}

int nfsrdma_fd(nfsrdma_client* client) {
    return static_cast<int>(guard({}, nullptr, [&]() -> Result<int> {
        TRY(check_usable(client));
        return client->engine->descriptor();
    }));
}
