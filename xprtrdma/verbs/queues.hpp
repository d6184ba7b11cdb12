// A reliable-connected queue pair and its completion queue.
//
// They live in a device context of their own. librdmacm's is shared by the whole process, and the
// kernel refuses a forked child the use of it.
#pragma once

#include <rdma/rdma_cma.h>

#include <vector>

#include "rpc/io/loop.hpp"
#include "xprtrdma/verbs/domain.hpp"

namespace nfsrdma::rdma::verbs {

class Queues : io::NonMovable {
public:
    // The objects that cannot be destroyed during a connection attempt, in the order of their making.
    struct Shell {
        Handle<ibv_context, ibv_close_device> device;
        Handle<ibv_pd, ibv_dealloc_pd> domain;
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
    Domain& domain() const { return *domain_; }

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
    void on_asynchronous_event();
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
    Handle<ibv_context, ibv_close_device> device_;
    std::unique_ptr<Domain> domain_;
    MemoryRegion messages_;
    Handle<ibv_comp_channel, ibv_destroy_comp_channel> channel_;
    Handle<ibv_cq, ibv_destroy_cq> completion_queue_;
    Handle<ibv_qp, ibv_destroy_qp> queue_pair_;
    io::Watch channel_watch_;
    io::Watch event_watch_;
    std::vector<ibv_send_wr> sends_;
    std::vector<ibv_recv_wr> receives_;
    std::vector<ibv_sge> elements_;
};

} // namespace nfsrdma::rdma::verbs
