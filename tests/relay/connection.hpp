// One client's connection, with a TCP connection of its own to the server, so that sessions bind to it.
#pragma once

#include <unordered_map>

#include "rpc/io/address.hpp"
#include "tests/relay/link.hpp"
#include "tests/relay/reply_cache.hpp"
#include "tests/relay/statistics.hpp"

namespace nfsrdma::relay {

// What all connections have in common.
struct Shared {
    io::Loop& loop;
    io::Address server;
    Script script;
    ReplyCache cache;
    Statistics statistics;
    uint32_t verifier_salt = 0;
    bool sends_private_data = true;
    uint64_t last_forged_cookie = 100;
};

class Connection final : Link::Handler, io::NonMovable {
public:
    Connection(Shared& shared, io::Descriptor client, io::Descriptor server, std::string address,
               const io::Address& source);

    // It outlives its client for as long as a call is executing, whose reply the cache must get.
    bool is_finished() const { return record_ == nullptr && calls_.empty(); }
    void set_silent(bool silent) { link_.socket().set_paused(silent); }
    void disconnect() { on_link_lost("disconnected"); }
    void release_held();
    // A CB_NULL of the relay's own, since this server has no reason to call back.
    void call_back();

private:
    // A Read's tag is its call's XID, or this for one that the client should refuse.
    static constexpr uint64_t forbidden_read = UINT64_MAX;
    static constexpr uint32_t own_callback_xid = 0x72656c61;

    struct Call {
        explicit Call(Connection& connection)
            : owner(connection), timer(connection.shared_.loop, io::Callback::to<&Call::release>(this)) {}
        void release();

        Connection& owner;
        io::Timer timer;
        rdma::Header header;
        Message message;
        size_t reads_left = 0;
        bool is_executing = false;
        Procedure procedure;
        Faults faults;
        std::optional<ReplyCache::Key> cache_key;
        Message held_reply;
    };

    // connection.cpp: from the client to the server and back.
    void on_send(io::ConstBytes message) override;
    void on_read(uint64_t tag) override;
    void on_link_lost(const char* why) override;
    void fetch(Call& call, io::ConstBytes inline_part);
    void execute(Call& call);
    void pass_to_server(io::ConstBytes message);
    size_t take_fragment(io::Bytes input);
    void on_server_message(io::Bytes message);
    void on_server_lost();
    void finish(Call& call, io::Bytes reply);
    void count(std::string_view event) { ++shared_.statistics.events[event]; }

    // replies.cpp: what the client is sent, sound or broken.
    void answer(Call& call, io::Bytes reply);
    bool place(Call& call, rdma::Header& header, io::Bytes& reply);
    rdma::Chunk fill(const rdma::Chunk& offered, io::ConstBytes data);
    void misuse_keys(const Call& call);
    void write_garbage(const rdma::Segment& target);
    std::optional<uint32_t> key_to_invalidate(const Call& call) const;
    void send_callback(io::ConstBytes message);

    Shared& shared_;
    std::string address_;
    uint32_t source_;
    uint16_t source_port_;
    ConnectionRecord* record_; // null once the client is gone
    Link link_;
    Socket server_;
    Message fragments_;
    std::unordered_map<uint32_t, Call> calls_;
    std::optional<rdma::Segment> stale_segment_;
    std::deque<Message> forbidden_reads_;
};

} // namespace nfsrdma::relay
