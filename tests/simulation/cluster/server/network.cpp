#include "tests/simulation/cluster/server/network.hpp"

#include "lib/nfs3/wire.hpp"
#include "tests/simulation/fabric.hpp"

namespace nfsrdma::simulation::cluster {
namespace {

// RFC 5531, appendix A.
rpc::Identity read_credential(xdr::Decoder& in) {
    require(in.read<rpc::AuthFlavor>() == rpc::AuthFlavor::sys, "a call lacks its user");
    xdr::Decoder body(in.opaque(rpc::Credential::max_body));
    uint32_t stamp = 0;
    xdr::Ignored<255> machine;
    rpc::Identity user;
    xdr::Array<uint32_t, rpc::Credential::max_groups> groups;
    body(stamp, machine, user.uid, user.gid, groups);
    user.groups = std::move(groups.items);
    return user;
}

} // namespace

Line::Line(World& world, Server& server, size_t client)
    : world_(world), server_(server), client_(client), peer_(address_of(1, 2049)) {}

Line::~Line() {
    require(!socket_, "a connection outlived its client");
}

void Line::cut(io::Duration outage) {
    refuses_until_ = std::max(refuses_until_, world_.now() + outage);
    disconnect(Error(Layer::transport, ECONNRESET));
}

void Line::stall(bool to_server, io::Duration time) {
    io::TimePoint& until = to_server ? calls_held_until_ : replies_held_until_;
    until = std::max(until, world_.now() + time);
}

void Line::connect() {
    socket_ = std::make_shared<Socket>(Socket{this});
    world_.after(world_.latency(), [this, socket = socket_] {
        if (socket->line == nullptr) return;
        if (world_.now() < refuses_until_) return disconnect(Error(Layer::transport, ECONNREFUSED));
        bind_to(address_of(static_cast<uint32_t>(100 + client_), 700));
        observer().on_connected();
    });
}

void Line::disconnect(const Error& reason) {
    if (!socket_) return;
    socket_->line = nullptr;
    for (const auto& [xid, message] : std::exchange(not_yet_run_, {})) {
        Arrival call;
        if (world_.dice.percent(50)) run(message, call);
    }
    socket_.reset();
    replies_.clear();
    held_up_.clear();
    unanswered_.clear([this](rpc::Call& call) { observer().on_lost(call, rpc::Loss::possibly_executed); });
    unsent_.clear_and_dispose([this](rpc::Call* call) { observer().on_lost(*call, rpc::Loss::never_sent); });
    observer().on_disconnected(reason);
}

void Line::submit(rpc::Call& call) {
    unsent_.push_back(call);
    world_.environment.loop.post_flush(flush_);
}

bool Line::replace(rpc::Call& call, rpc::Call& stand_in) {
    unanswered_.replace(call, stand_in);
    return true;
}

io::Duration Line::delay() {
    if (!world_.dice.percent(world_.weather.slow)) return world_.latency();
    return world_.up_to(world_.dice.pick<io::Duration>({20ms, 20ms, 300ms, 2s}));
}

void Line::flush() {
    while (!unsent_.empty()) {
        rpc::Call& call = io::take_front(unsent_);
        Blob bytes(call.shape.size + xdr::padded(call.shape.payload.size()));
        xdr::Encoder encoder(bytes);
        call.encode(encoder);
        call.sent = true;
        unanswered_.insert(call);
        not_yet_run_[call.xid()] = {std::move(bytes), world_.now()};
        world_.at(std::max(world_.now(), calls_held_until_) + std::exchange(next_call_delay_, {}) + delay(),
                  [this, socket = socket_, xid = call.xid()] {
                      if (socket->line != nullptr) answer(xid);
                  });
    }
}

Blob Line::run(const Message& message, Arrival& call) {
    xdr::Decoder in(message.bytes);
    const auto words = in.read<std::array<uint32_t, 6>>();
    call = {{client_, {}, message.sent}, words[0], words[5], socket_};
    Blob reply = xdr::to_bytes(rpc::ReplyHeader{.xid = call.xid});
    if (call.procedure == 0) return reply;
    call.origin.user = read_credential(in);
    in.read<rpc::IgnoredAuth>();
    const std::optional<Blob> results =
        words[3] == nfs3::program ? server_.run(call, in) : server_.get_acl(in);
    if (!results)
        return xdr::to_bytes(rpc::ReplyHeader{
            .xid = call.xid, .accepted = {.status = rpc::AcceptStatus::program_unavailable}});
    require(in.ok(), "a client sent malformed arguments");
    reply.insert(reply.end(), results->begin(), results->end());
    return reply;
}

void Line::answer(uint32_t xid) {
    Arrival call;
    replies_[xid] = run(not_yet_run_.extract(xid).mapped(), call);
    const bool is_held_up =
        std::ranges::count(call.origin.user.groups, slow_group) > 0 && world_.dice.percent(60);
    if (is_held_up) held_up_.push_back(xid);
    deliver_at(std::max(world_.now(), replies_held_until_) + (is_held_up ? world_.up_to(100ms) : delay()),
               xid);
}

void Line::hurry() {
    for (const uint32_t xid : std::exchange(held_up_, {})) deliver_at(world_.now(), xid);
}

void Line::deliver_at(io::TimePoint time, uint32_t xid) {
    world_.at(time, [this, socket = socket_, xid] {
        if (socket->line == nullptr || !replies_.contains(xid)) return;
        const Blob reply = std::move(replies_.extract(xid).mapped());
        rpc::Call* call = unanswered_.find(xid);
        require(call != nullptr, "a call left its connection before its reply");
        unanswered_.erase(*call);
        xdr::Decoder decoder(reply);
        observer().on_finished(*call, call->decode(decoder));
    });
}

} // namespace nfsrdma::simulation::cluster
