// Carries whole RPC messages between each client and the server, late and not always.
#pragma once

#include <deque>

#include "rpc/transport.hpp"
#include "tests/simulation/cluster/server/disk.hpp"
#include "tests/simulation/service.hpp"

namespace nfsrdma::simulation::cluster {

class Line;

// One of a line's successive connections.
struct Socket {
    Line* line = nullptr; // null once it has ended
};
using SharedSocket = std::shared_ptr<Socket>;

struct Arrival {
    Origin origin;
    uint32_t xid = 0;
    uint32_t procedure = 0;
    SharedSocket socket;
};

class Server : io::NonMovable {
public:
    virtual ~Server() = default;
    // Gives the results.
    virtual Blob run(const Arrival& call, xdr::Decoder& arguments) = 0;
    // NFSACL's GETACL. Nothing if that program is not there.
    virtual std::optional<Blob> get_acl(xdr::Decoder& /*arguments*/) { return std::nullopt; }
    virtual void restart() = 0;
};

// Calls run, and replies come, in any order. When a connection ends, each call on it runs at once or never:
// those that run much later are for the histories of a single client.
class Line final : public rpc::Transport {
public:
    // Replies to its members are often held up, so that they are out of date when they come.
    static constexpr uint32_t slow_group = 4000;

    Line(World& world, Server& server, size_t client);
    ~Line() override;

    // Ends the connection, and refuses new ones for that long.
    void cut(io::Duration outage);
    // Nothing arrives in one direction for that long.
    void stall(bool to_server, io::Duration time);
    // Only the next call that is sent takes that much longer.
    void hold_up_next_call(io::Duration time) { next_call_delay_ = time; }
    // The slow group's replies come now, when they may do the most harm.
    void hurry();
    // Gives the client's reply.
    Blob call_back(io::ConstBytes message) { return observer().on_callback(message); }

    void connect() override;
    void disconnect(const Error& reason) override;
    void submit(rpc::Call& call) override;
    bool replace(rpc::Call& call, rpc::Call& stand_in) override;
    const io::Address& peer() const override { return peer_; }
    std::string describe() const override { return "a simulated line"; }

private:
    struct Message {
        Blob bytes;
        io::TimePoint sent;
    };

    io::Duration delay();
    void flush();
    Blob run(const Message& message, Arrival& call);
    void answer(uint32_t xid);
    void deliver_at(io::TimePoint time, uint32_t xid);

    World& world_;
    Server& server_;
    const size_t client_;
    const io::Address peer_;
    SharedSocket socket_;
    io::TimePoint refuses_until_, calls_held_until_, replies_held_until_;
    io::Duration next_call_delay_{};
    rpc::CallQueue unsent_;
    rpc::CallsByXid unanswered_;
    std::map<uint32_t, Message> not_yet_run_; // by XID
    std::map<uint32_t, Blob> replies_;
    std::vector<uint32_t> held_up_;
    io::Work flush_{io::Callback::to<&Line::flush>(this)};
};

} // namespace nfsrdma::simulation::cluster
