#include "xprtrdma/verbs/queues.hpp"

#include <fmt/core.h>

namespace nfsrdma::rdma::verbs {
namespace {

// The kernel refuses IBV_ACCESS_MW_BIND for one. Nor can its keys be registrations beside windows, since the
// server may then invalidate any key, which a registration does not allow.
constexpr const char* no_window_on_dma_buf =
    "no memory window can cover a dma-buf; connect with the option nowindows";

constexpr uint32_t rxe_vendor_id = 0xffffff;
constexpr uint32_t siw_vendor_id = 0x626d74;
constexpr size_t share_for_queues = 16; // one part in this many
constexpr int most_responder_resources = 128;
constexpr size_t cheaper_to_copy_than_pin = size_t{128} << 10;

Status status_of(ibv_wc_status status) {
    switch (status) {
    case IBV_WC_SUCCESS: return Status::success;
    case IBV_WC_WR_FLUSH_ERR: return Status::flushed;
    case IBV_WC_LOC_LEN_ERR: return Status::local_length;
    case IBV_WC_LOC_PROT_ERR: return Status::local_protection;
    case IBV_WC_MW_BIND_ERR: return Status::bind_failed;
    case IBV_WC_REM_ACCESS_ERR: return Status::remote_access;
    case IBV_WC_REM_OP_ERR: return Status::remote_operation;
    case IBV_WC_RETRY_EXC_ERR: return Status::retries_exceeded;
    case IBV_WC_RNR_RETRY_EXC_ERR: return Status::receiver_not_ready;
    default: return Status::other;
    }
}

bool concerns_queue_pair(ibv_event_type type) {
    constexpr std::array types{IBV_EVENT_QP_FATAL,     IBV_EVENT_QP_REQ_ERR,         IBV_EVENT_QP_ACCESS_ERR,
                               IBV_EVENT_COMM_EST,     IBV_EVENT_SQ_DRAINED,         IBV_EVENT_PATH_MIG,
                               IBV_EVENT_PATH_MIG_ERR, IBV_EVENT_QP_LAST_WQE_REACHED};
    return std::ranges::count(types, type) > 0;
}

// Each interrupts another core. Processes start at different ones, since most make only a few queues.
int next_completion_vector(const ibv_context& device) {
    static std::atomic<unsigned> queues_made = 0;
    const auto vectors = static_cast<unsigned>(std::max(device.num_comp_vectors, 1));
    return static_cast<int>((static_cast<unsigned>(getpid()) + queues_made++) % vectors);
}

PinnedTotal& total_for(Devices& devices, uint16_t path) {
    return devices.pinned.try_emplace(path, devices.environment.tracer.counters().paths.at(path).pinned_bytes)
        .first->second;
}

} // namespace

Queues::Queues(Devices& devices, rdma_cm_id* id, Provider::Listener& listener)
    : devices_(devices),
      id_(id),
      listener_(listener),
      user_(devices, ibv_get_device_name(id->verbs->device), id->verbs->device->dev_path,
            {listener.path_number()}, io::Callback::to<&Queues::on_device_removed>(this)),
      pinned_(total_for(devices, listener.path_number())),
      channel_watch_(devices.environment.loop, io::Callback::to<&Queues::on_notified>(this)) {}

Result<std::unique_ptr<Queues>> Queues::create(Devices& devices, rdma_cm_id* id, QueueDepths wanted,
                                               Provider::Listener& listener) {
    std::unique_ptr<Queues> queues(new Queues(devices, id, listener));
    TRY(queues->set_up(wanted));
    TRY(queues->create_queue_pair());
    return queues;
}

Result<void> Queues::set_up(QueueDepths wanted) {
    TRY_ASSIGN(domain_, Domain::on(id_->verbs->device, devices_));
    domain_->join(*this);
    const ibv_device_attr& device = domain_->attributes();
    const bool may_have_windows =
        (device.device_cap_flags & (IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B)) != 0 &&
        devices_.windows[device_name()] != Windows::broken;
    keys_ = std::make_unique<Keys>(devices_.environment.loop, *domain_, pinned_,
                                   may_have_windows && devices_.may_use_windows);

    const auto longest = static_cast<size_t>(std::min(device.max_qp_wr, device.max_cqe / 2));
    const bool windows = keys_->are_windows();
    const bool is_iwarp = id_->verbs->device->transport_type == IBV_TRANSPORT_IWARP;
    has_pinned_rings_ = device.vendor_id != rxe_vendor_id && device.vendor_id != siw_vendor_id;
    if (has_pinned_rings_) wanted = wanted.within(domain_->share() / share_for_queues / wanted.connections);
    capabilities_ = {.depths = {std::min(wanted.send, longest), std::min(wanted.receive, longest)},
                     .fast_registration = windows,
                     .is_iwarp = is_iwarp,
                     .bounce_below = windows ? cheaper_to_copy_than_pin : 0,
                     .description = fmt::format("{}, {}", device_name(),
                                                windows ? "memory windows" : "registration for each call"),
                     .lockable_bytes = domain_->lockable_bytes(),
                     .completes_by_itself = true,
                     .registers_aside = !windows,
                     .keeps_source_port = !is_iwarp, // whose ports are the host's TCP's, or mapped
                     .why_no_dma_bufs = windows ? no_window_on_dma_buf : nullptr};
    responder_resources_ = static_cast<uint8_t>(std::min(device.max_qp_rd_atom, most_responder_resources));
    // rxe passes on the kernel's bit for an invalidation, which userspace knows by another name.
    if (device.vendor_id == rxe_vendor_id) invalidated_flags_ |= IBV_WC_IP_CSUM_OK;
    return {};
}

// max_qp_wr is more than some adapters can give to requests as large as a bind, so this may have to ask for
// less.
Result<void> Queues::create_queue_pair() {
    channel_.reset(ibv_create_comp_channel(domain_->device()));
    if (!channel_) return Error::from_errno("ibv_create_comp_channel");
    TRY(io::make_nonblocking(channel_->fd));
    TRY(channel_watch_.start(channel_->fd, EPOLLIN));

    QueueDepths& depths = capabilities_.depths;
    for (Result<void> created; !(created = create_rings(depths));) {
        const int code = created.error().code();
        if (code == ENOMEM && domain_->make_room()) continue;
        if ((code != ENOMEM && code != EINVAL) || depths.send <= QueueDepths::least.send) return created;
        depths = depths.within(depths.locked_bytes() - 1);
    }
    capabilities_.queue_bytes = has_pinned_rings_ ? depths.locked_bytes() : 0;
    pinned_.add(capabilities_.queue_bytes);
    sends_.resize(depths.send);
    receives_.resize(depths.receive);
    elements_.resize(std::max(depths.send, depths.receive));
    return move_to(IBV_QPS_INIT);
}

Result<void> Queues::create_rings(QueueDepths depths) {
    completion_queue_.reset();
    completion_queue_.reset(ibv_create_cq(domain_->device(), static_cast<int>(depths.send + depths.receive),
                                          nullptr, channel_.get(),
                                          next_completion_vector(*domain_->device())));
    if (!completion_queue_) return Error::from_errno("cannot create a completion queue");

    ibv_qp_init_attr attributes{};
    attributes.send_cq = attributes.recv_cq = completion_queue_.get();
    attributes.cap = {.max_send_wr = static_cast<uint32_t>(depths.send),
                      .max_recv_wr = static_cast<uint32_t>(depths.receive),
                      .max_send_sge = 1,
                      .max_recv_sge = 1,
                      .max_inline_data = 0};
    attributes.qp_type = IBV_QPT_RC;
    queue_pair_.reset(ibv_create_qp(domain_->pd(), &attributes));
    if (!queue_pair_) return Error::from_errno("cannot create a queue pair");
    return {};
}

Result<void> Queues::move_to(ibv_qp_state state) {
    ibv_qp_attr attributes{};
    attributes.qp_state = state;
    int fields = 0;
    if (rdma_init_qp_attr(id_, &attributes, &fields) != 0) return Error::from_errno("rdma_init_qp_attr");
    const int code = ibv_modify_qp(queue_pair_.get(), &attributes, fields);
    if (code != 0) return Error::from_errno("ibv_modify_qp", code);
    return {};
}

// The first step is made again, because the reply may have changed the access rights.
Result<void> Queues::make_ready() {
    for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) TRY(move_to(state));
    return {};
}

// Windows are freed and not invalidated: the server's own invalidation may be on its way.
Queues::~Queues() {
    pinned_.subtract(capabilities_.queue_bytes);
    if (!queue_pair_) return;
    rdma_disconnect(id_);
    ibv_qp_attr halted{};
    halted.qp_state = IBV_QPS_ERR;
    ibv_modify_qp(queue_pair_.get(), &halted, IBV_QP_STATE);
    keys_.reset();
    queue_pair_.reset();
}

Queues::Shell Queues::take_shell() {
    return {domain_->context(), std::move(channel_), std::move(completion_queue_), std::move(queue_pair_)};
}

Result<void> Queues::register_messages(io::Bytes memory) {
    domain_->place_near_device(memory);
    TRY_ASSIGN(messages_, domain_->pin(memory, IBV_ACCESS_LOCAL_WRITE, pinned_));
    return {};
}

ibv_sge Queues::element_for(io::ConstBytes bytes) const {
    return {reinterpret_cast<uintptr_t>(bytes.data()), static_cast<uint32_t>(bytes.size()), messages_->lkey};
}

Result<void> Queues::post(std::span<const WorkRequest> batch) {
    for (size_t i = 0; i < batch.size(); ++i) {
        const WorkRequest& work = batch[i];
        ibv_send_wr& request = sends_[i] = {};
        request.wr_id = work.id;
        request.next = i + 1 < batch.size() ? &sends_[i + 1] : nullptr;
        request.send_flags = work.signaled ? IBV_SEND_SIGNALED : 0;
        switch (work.kind) {
        case WorkRequest::Kind::register_key: Keys::describe_bind(*work.key, request); break;
        case WorkRequest::Kind::send:
            elements_[i] = element_for(work.message);
            request.opcode = IBV_WR_SEND;
            request.sg_list = &elements_[i];
            request.num_sge = 1;
            break;
        case WorkRequest::Kind::invalidate_key:
            request.opcode = IBV_WR_LOCAL_INV;
            request.invalidate_rkey = work.key->segment.handle;
            break;
        case WorkRequest::Kind::empty_write:
            request.opcode = IBV_WR_RDMA_WRITE;
            request.wr.rdma.rkey = empty_write_handle;
            break;
        }
    }
    ibv_send_wr* refused = nullptr;
    if (const int code = ibv_post_send(queue_pair_.get(), sends_.data(), &refused); code != 0)
        return Error::from_errno("ibv_post_send", std::abs(code));
    for (const WorkRequest& work : batch) {
        if (work.kind == WorkRequest::Kind::register_key) Keys::note_bind_posted(*work.key);
    }
    return {};
}

Result<void> Queues::post(std::span<const ReceiveRequest> batch) {
    for (size_t i = 0; i < batch.size(); ++i) {
        elements_[i] = element_for(batch[i].buffer);
        receives_[i] = {batch[i].id, i + 1 < batch.size() ? &receives_[i + 1] : nullptr, &elements_[i], 1};
    }
    ibv_recv_wr* refused = nullptr;
    if (const int code = ibv_post_recv(queue_pair_.get(), receives_.data(), &refused); code != 0)
        return Error::from_errno("ibv_post_recv", std::abs(code));
    return {};
}

size_t Queues::poll(std::span<Completion> completions) {
    std::array<ibv_wc, 32> polled; // NOLINT(*-member-init): filled by the call
    const int count =
        ibv_poll_cq(completion_queue_.get(), static_cast<int>(std::min(polled.size(), completions.size())),
                    polled.data());
    if (count < 0) {
        completions[0] = {
            .status = Status::other, .vendor_error = static_cast<uint32_t>(-count), .invalidated = {}};
        return 1;
    }
    for (size_t i = 0; i < static_cast<size_t>(count); ++i) {
        const ibv_wc& done = polled[i];
        Completion& completion =
            completions[i] = {done.wr_id, status_of(done.status), done.vendor_err, 0, {}};
        if (done.status != IBV_WC_SUCCESS || done.opcode != IBV_WC_RECV) continue;
        completion.length = done.byte_len;
        if ((done.wc_flags & invalidated_flags_) != 0) completion.invalidated = done.invalidated_rkey;
    }
    return static_cast<size_t>(count);
}

void Queues::arm() {
    if (!armed_) armed_ = ibv_req_notify_cq(completion_queue_.get(), 0) == 0;
}

void Queues::on_notified() {
    ibv_cq* queue = nullptr;
    void* context = nullptr;
    if (ibv_get_cq_event(channel_.get(), &queue, &context) == 0) {
        ibv_ack_cq_events(queue, 1);
    } else if (errno != EAGAIN) {
        channel_watch_.stop(); // the device is gone, which the connection manager reports
    }
    armed_ = false;
}

// A port that goes down may come back before the queue pair gives up, so that is only traced.
void Queues::on_event(const ibv_async_event& event) {
    const ibv_event_type type = event.event_type;
    if (concerns_queue_pair(type) && event.element.qp != queue_pair_.get()) return;
    if (type == IBV_EVENT_CQ_ERR && event.element.cq != completion_queue_.get()) return;
    const std::string kind = ibv_event_type_str(type);
    devices_.environment.tracer.emit<trace::Event::xprtrdma_qp_event>({listener_.path_number()},
                                                                      device_name(), kind);
    if (type == IBV_EVENT_DEVICE_FATAL) {
        user_.report_removal();
    } else if (type == IBV_EVENT_QP_FATAL || type == IBV_EVENT_CQ_ERR) {
        listener_.on_failed(Error(Layer::transport, ECONNABORTED, "the device reported: " + kind));
    } else if (type == IBV_EVENT_QP_REQ_ERR || type == IBV_EVENT_QP_ACCESS_ERR) {
        listener_.on_failed(violation("a request that the device refused: " + kind));
    }
}

void Queues::on_device_removed() {
    listener_.on_failed(Error(Layer::transport, ENODEV, "the RDMA device was removed"));
}

} // namespace nfsrdma::rdma::verbs
