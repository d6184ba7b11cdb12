#include "xprtrdma/verbs/provider.hpp"

#include <fmt/core.h>

#include <filesystem>

#include "xprtrdma/verbs/dialer.hpp"
#include "xprtrdma/verbs/queues.hpp"
#include "xprtrdma/verbs/shared_contexts.hpp"
#include "xprtrdma/verbs/window_trial.hpp"

namespace nfsrdma::rdma::verbs {
namespace {

constexpr int resolve_timeout_ms = 2000;
// On InfiniBand it is a query to the subnet's administrator.
constexpr int route_timeout_ms = 5000;
// IB_CM_REJ_STALE_CONN: the server still had a connection with our queue pair's number, and has now dropped
// it.
constexpr int rejected_as_stale = 10;
constexpr uint8_t transport_retries = 6;

Error no_way(const std::string& cause) {
    return {Layer::transport, ENODEV, cause};
}

Error no_device_reaches() {
    std::error_code error;
    for (std::filesystem::directory_iterator device("/sys/class/infiniband", error), end;
         !error && device != end; device.increment(error)) {
        std::error_code no_driver;
        if (std::filesystem::read_symlink(device->path() / "device/driver", no_driver).filename() == "efa")
            return no_way(
                "no RDMA device reaches that address, and an EFA has no reliable connections to carry NFS");
    }
    return no_way("no RDMA device reaches that address");
}

Error no_listener(int code, const std::string& cause) {
    return Error(Layer::transport, code, cause)
        .with_remedy(
            "check that the server listens for RDMA on that port (`rdma` in its /proc/fs/nfsd/portlist), or "
            "use proto=tcp");
}

Error refusal(int code) {
    if (code == EADDRINUSE)
        return Error(Layer::transport, code, "TCP is using each source port that was tried")
            .with_remedy("widen net.ipv4.ip_local_port_range");
    return no_listener(code, Error(Layer::system, code).message());
}

bool ends_attempt(rdma_cm_event_type type) {
    return type == RDMA_CM_EVENT_ESTABLISHED || type == RDMA_CM_EVENT_REJECTED ||
           type == RDMA_CM_EVENT_UNREACHABLE || type == RDMA_CM_EVENT_CONNECT_ERROR;
}

// Drives the connection manager, and leaves the data path to Queues.
class VerbsProvider final : public Provider {
public:
    explicit VerbsProvider(Devices& devices)
        : devices_(devices),
          event_watch_(devices.environment.loop, io::Callback::to<&VerbsProvider::on_event>(this)),
          dialer_(devices.environment.loop, io::Callback::to<&VerbsProvider::on_refused>(this)) {}
    ~VerbsProvider() override { close(); }

    Result<void> open(const io::Address& peer, const io::Address& source, QueueDepths wanted,
                      Listener& listener) override;
    Result<void> connect(io::ConstBytes private_data) override;
    void close() override;

    const Capabilities& capabilities() const override { return queues_->capabilities(); }
    io::Address local_address() const override { return io::Address(rdma_get_local_addr(id_.get())); }
    Result<void> register_messages(io::Bytes memory) override { return queues_->register_messages(memory); }
    Result<void> try_dma_buf(const io::Slice& memory) override { return queues_->keys().try_dma_buf(memory); }
    Result<Key*> create_key() override { return queues_->keys().create(); }
    Result<void> map(Key& key, const io::Slice& memory, Access access) override {
        return queues_->keys().map(key, memory, access);
    }
    Result<void> unmap(Key& key) override { return Keys::unmap(key); }
    void start_map(Key& key, const io::Slice& memory, Access access) override {
        queues_->keys().start_map(key, memory, access);
    }
    void stop_map(Key& key) override { queues_->keys().stop_map(key); }
    void start_unmap(Key& key) override { queues_->keys().start_unmap(key); }
    std::optional<KeyOutcome> poll_keys() override { return queues_->keys().poll(); }
    Result<void> post(std::span<const WorkRequest> batch) override { return queues_->post(batch); }
    Result<void> post(std::span<const ReceiveRequest> batch) override { return queues_->post(batch); }
    size_t poll(std::span<Completion> completions) override { return queues_->poll(completions); }
    void arm() override { queues_->arm(); }

private:
    void on_event();
    void on_refused() { listener_->on_failed(refusal(dialer_.finish())); }
    void abandon_attempt();
    void on_connected(io::ConstBytes private_data);
    void on_windows_tried(const Result<void>& outcome, io::ConstBytes private_data);
    Result<void> handle(rdma_cm_event_type type, int status, io::ConstBytes private_data);

    Devices& devices_;
    Listener* listener_ = nullptr;
    QueueDepths wanted_;
    Handle<rdma_event_channel, rdma_destroy_event_channel> channel_;
    Handle<rdma_cm_id, rdma_destroy_id> id_;
    std::optional<WindowTrial> trial_;
    std::unique_ptr<Queues> queues_;
    io::Watch event_watch_;
    Dialer dialer_;
};

Result<void> VerbsProvider::open(const io::Address& peer, const io::Address& source, QueueDepths wanted,
                                 Listener& listener) {
    listener_ = &listener;
    wanted_ = wanted;
    // Otherwise they would pile up, each with a thread and five descriptors.
    if (!devices_.abandoned_attempts[listener.path_number()].expired())
        return Error(Layer::transport, ETIMEDOUT,
                     "the device has not yet given up the last attempt, which had no answer");
    // Before Linux 5.12, a fork would otherwise part the process from its pinned pages.
    if (ibv_is_fork_initialized() == IBV_FORK_DISABLED) ibv_fork_init();
    channel_.reset(rdma_create_event_channel());
    if (!channel_ && (errno == ENODEV || errno == ENOENT || errno == ENOSYS))
        return no_way("this host has no RDMA device");
    if (!channel_) return no_way(Error::from_errno("cannot open the RDMA connection manager").message());
    TRY(io::make_nonblocking(channel_->fd));
    TRY(event_watch_.start(channel_->fd, EPOLLIN));

    rdma_cm_id* id = nullptr;
    if (rdma_create_id(channel_.get(), &id, nullptr, RDMA_PS_TCP) != 0)
        return Error::from_errno("rdma_create_id");
    id_.reset(id);
    std::optional<uint8_t> type = listener.traffic_class();
    if (type && rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &*type, sizeof *type) != 0)
        return Error::from_errno("cannot set the type of service");
    io::Address from = source;
    io::Address to = peer;
    if (rdma_resolve_addr(id, from ? from.get() : nullptr, to.get(), resolve_timeout_ms) != 0) {
        if (errno == EADDRINUSE) return Error::from_errno("cannot bind to " + source.to_string(), EADDRINUSE);
        return errno == EADDRNOTAVAIL ? no_way(source.host() + " is not an address of this host")
                                      : no_device_reaches();
    }
    return {};
}

// The server reads our memory and we never read its. Credits make receiver-not-ready retries needless.
Result<void> VerbsProvider::connect(io::ConstBytes private_data) {
    rdma_conn_param parameters{};
    parameters.responder_resources = queues_->responder_resources();
    parameters.qp_num = queues_->queue_pair_number();
    parameters.retry_count = transport_retries;
    auto dial = [id = id_.get(), parameters,
                 data = std::vector(private_data.begin(), private_data.end())]() mutable {
        parameters.private_data = data.data();
        parameters.private_data_len = static_cast<uint8_t>(data.size());
        return rdma_connect(id, &parameters) == 0 ? 0 : errno;
    };
    if (capabilities().is_iwarp) return dialer_.start(std::move(dial));
    if (const int code = dial(); code != 0) return refusal(code);
    return {};
}

void VerbsProvider::close() {
    event_watch_.stop();
    if (trial_) trial_->stop();
    if (dialer_.is_dialing()) abandon_attempt();
    queues_.reset();
    id_.reset();
    channel_.reset();
}

// What is left to the dialer can reach no memory, since every registration ends here.
void VerbsProvider::abandon_attempt() {
    struct AbandonedAttempt {
        decltype(channel_) channel;
        decltype(id_) id;
        Queues::Shell shell;
    };
    auto attempt = std::make_shared<AbandonedAttempt>(
        AbandonedAttempt{std::move(channel_), std::move(id_), queues_->take_shell()});
    queues_.reset();
    devices_.abandoned_attempts[listener_->path_number()] = attempt;
    dialer_.abandon(std::move(attempt));
}

void VerbsProvider::on_connected(io::ConstBytes private_data) {
    if (!capabilities().fast_registration || devices_.windows[queues_->device_name()] == Windows::working)
        return listener_->on_established(private_data);
    trial_.emplace(devices_.environment.loop, *this,
                   [this, kept = std::vector(private_data.begin(), private_data.end())](
                       const Result<void>& outcome) { on_windows_tried(outcome, kept); });
    trial_->start();
}

// A failed bind may show only as a flush, like a lost connection. So that counts only the second time.
void VerbsProvider::on_windows_tried(const Result<void>& outcome, io::ConstBytes private_data) {
    Windows& verdict = devices_.windows[queues_->device_name()];
    if (outcome) {
        verdict = Windows::working;
        return listener_->on_established(private_data);
    }
    const int code = outcome.error().code();
    if (code != EOPNOTSUPP && code != ECONNRESET) return listener_->on_failed(outcome.error());
    if (code == ECONNRESET && verdict == Windows::untried) {
        verdict = Windows::doubted;
    } else if (verdict != Windows::working && std::exchange(verdict, Windows::broken) != Windows::broken) {
        devices_.environment.warn(
            fmt::format("the memory windows of {} do not work ({}): each call registers its memory instead",
                        queues_->device_name(), outcome.error().message()));
    }
    listener_->on_failed(outcome.error().with_code(ESTALE));
}

// The event is acknowledged first: destroying an id waits for that.
void VerbsProvider::on_event() {
    rdma_cm_event* event = nullptr;
    Result<void> handled;
    if (rdma_get_cm_event(channel_.get(), &event) == 0) {
        const rdma_cm_event_type type = event->event;
        const int status = event->status;
        const auto* data = static_cast<const std::byte*>(event->param.conn.private_data);
        const std::vector<std::byte> private_data(
            data, data + (data != nullptr ? event->param.conn.private_data_len : 0));
        rdma_ack_cm_event(event);
        if (ends_attempt(type) && dialer_.is_dialing()) dialer_.finish();
        handled = handle(type, status, private_data);
    } else if (errno != EAGAIN && errno != EINTR) {
        handled = Error::from_errno("rdma_get_cm_event");
    }
    if (handled) return;
    event_watch_.stop();
    // Its removal may be the real cause.
    if (queues_) queues_->device_user().check_presence();
    listener_->on_failed(handled.error());
}

Result<void> VerbsProvider::handle(rdma_cm_event_type type, int status, io::ConstBytes private_data) {
    switch (type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        release_on_removal(*id_->verbs);
        if (rdma_resolve_route(id_.get(), route_timeout_ms) == 0) return {};
        status = -errno;
        [[fallthrough]];
    case RDMA_CM_EVENT_ROUTE_ERROR:
        return Error(Layer::transport, EHOSTUNREACH,
                     fmt::format("{} finds no route to that address (status {})",
                                 ibv_get_device_name(id_->verbs->device), status))
            .with_remedy("check its link, and on InfiniBand the subnet manager");
    case RDMA_CM_EVENT_ADDR_ERROR:
        // There is a route, but nobody has answered for the address. Another provider would fare no better.
        if (status != -ETIMEDOUT) return no_device_reaches();
        return Error(Layer::transport, EHOSTUNREACH, "nothing answers at that address on its link")
            .with_remedy("check that the server is up, and answers ping");
    case RDMA_CM_EVENT_ROUTE_RESOLVED: {
        TRY_ASSIGN(queues_, Queues::create(devices_, id_.get(), wanted_, *listener_));
        listener_->on_opened();
        return {};
    }
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
        TRY(queues_->make_ready());
        if (rdma_establish(id_.get()) != 0) return Error::from_errno("rdma_establish");
        [[fallthrough]];
    case RDMA_CM_EVENT_ESTABLISHED: on_connected(private_data); return {};
    case RDMA_CM_EVENT_REJECTED:
        return no_listener(status == rejected_as_stale ? ESTALE : ECONNREFUSED,
                           fmt::format("the connection was rejected (status {})", status));
    case RDMA_CM_EVENT_UNREACHABLE:
    case RDMA_CM_EVENT_CONNECT_ERROR:
        return no_listener(EHOSTUNREACH, fmt::format("{} (status {})", rdma_event_str(type), status));
    case RDMA_CM_EVENT_DISCONNECTED:
        return Error(Layer::transport, ECONNRESET, "the server closed the connection");
    case RDMA_CM_EVENT_DEVICE_REMOVAL:
        if (queues_) queues_->device_user().report_removal();
        return no_way("the RDMA device was removed");
    case RDMA_CM_EVENT_ADDR_CHANGE:
        return Error(Layer::transport, ENETRESET, "the address moved to another device");
    default: return {};
    }
}

} // namespace

std::unique_ptr<Provider> make_provider(Devices& devices) {
    return std::make_unique<VerbsProvider>(devices);
}

} // namespace nfsrdma::rdma::verbs
