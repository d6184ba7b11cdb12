// A reliable-connected queue pair and its completion queue.
#pragma once

#include <rdma/rdma_cma.h>

#include <vector>

#include "rpc/io/loop.hpp"
#include "xprtrdma/verbs/keys.hpp"

namespace nfsrdma::rdma::verbs {

class Queues final : Domain::Member, io::NonMovable {
public:
    // The objects that cannot be destroyed during a connection attempt, in the order of their making.
    struct Shell {
        std::shared_ptr<Domain::Context> context;
        Handle<ibv_comp_channel, ibv_destroy_comp_channel> channel;
        Handle<ibv_cq, ibv_destroy_cq> completion_queue;
        Handle<ibv_qp, ibv_destroy_qp> queue_pair;
    };

    // `id` has a route, and outlives the queues. Destroying them fences all memory.
    static Result<std::unique_ptr<Queues>> create(Devices& devices, rdma_cm_id* id, QueueDepths wanted,
                                                  Provider::Listener& listener);
    ~Queues();
    // Only their destruction may follow, which must precede the shell's.
    Shell take_shell();

    const Capabilities& capabilities() const { return capabilities_; }
    // How many of the server's RDMA Reads the device can serve at once.
    uint8_t responder_resources() const { return responder_resources_; }
    Keys& keys() const { return *keys_; }
    const char* device_name() const { return ibv_get_device_name(id_->verbs->device); }

    uint32_t queue_pair_number() const { return queue_pair_->qp_num; }
    // Once an InfiniBand or RoCE server has accepted. iWARP's connection manager does this itself.
    Result<void> make_ready();

    Result<void> register_messages(io::Bytes memory);
    Result<void> post(std::span<const WorkRequest> batch);
    Result<void> post(std::span<const ReceiveRequest> batch);
    size_t poll(std::span<Completion> completions);
    void arm();
    Devices::User& device_user() { return user_; }

private:
    Queues(Devices& devices, rdma_cm_id* id, Provider::Listener& listener);

    Result<void> set_up(QueueDepths wanted);
    Result<void> create_queue_pair();
    Result<void> create_rings(QueueDepths depths);
    Result<void> move_to(ibv_qp_state state);
    ibv_sge element_for(io::ConstBytes bytes) const;
    void on_notified();
    void on_event(const ibv_async_event& event) override;
    void on_device_removed();

    Devices& devices_;
    rdma_cm_id* id_;
    Provider::Listener& listener_;
    Devices::User user_; // before every handle, so that only a Shell outlasts it
    Capabilities capabilities_;
    uint8_t responder_resources_ = 0;
    unsigned invalidated_flags_ = IBV_WC_WITH_INV;
    bool armed_ = false;
    bool has_pinned_rings_ = false;
    PinnedTotal& pinned_;
    std::shared_ptr<Domain> domain_;
    std::unique_ptr<Keys> keys_;
    MemoryRegion messages_;
    Handle<ibv_comp_channel, ibv_destroy_comp_channel> channel_;
    Handle<ibv_cq, ibv_destroy_cq> completion_queue_;
    Handle<ibv_qp, ibv_destroy_qp> queue_pair_;
    io::Watch channel_watch_;
    std::vector<ibv_send_wr> sends_;
    std::vector<ibv_recv_wr> receives_;
    std::vector<ibv_sge> elements_;
};

} // namespace nfsrdma::rdma::verbs
