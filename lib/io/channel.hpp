// One worker's connections and session to a server, which it keeps in service.
#pragma once

#include "lib/io/paths.hpp"
#include "lib/io/worker.hpp"
#include "lib/proto/channel_ops.hpp"
#include "rpc/auth/auth.hpp"

namespace nfsrdma {

class Backend;

// A call that it takes on is retried there as it would be at home, so that a WRITE keeps its XID and slot.
// While it lacks a connection or a session it declines new ones.
class Channel : io::NonMovable {
public:
    // As home has reached it. These outlive the channel, and no longer change.
    struct Peer {
        Backend& backend;
        const Options& options;
        const Servers& servers;
        const gss::Auth& auth;
    };

    Channel(Worker& on, rpc::Environment& home, const Peer& peer);

    // For home. Without start(), it connects once it has declined a call. stop() must end before it is
    // destroyed, in any case.
    io::Task<void> start(io::TimePoint deadline);
    io::Task<void> stop();
    // Fails every call, now and later.
    void abort(const Error& reason);

    // For the worker.
    io::Task<ReadReply> read(const IoTarget& target, uint64_t offset, io::Payload destination);
    io::Task<WriteReply> write(const IoTarget& target, uint64_t offset, io::Payload source,
                               Stability stability);

    // For any thread.
    bool is_offline() const { return is_offline_.load(std::memory_order_relaxed); }

    Worker& worker;

private:
    // These run at home.
    io::Task<void> renew_session(io::TimePoint deadline);
    void start_restoring();
    io::Task<void> restore();

    // These run on the worker.
    io::Task<void> connect();
    io::Task<void> check();
    io::Task<void> join_session(io::TimePoint deadline);
    io::Task<void> leave();
    io::Task<void> close();
    Result<void> check_online();
    void on_aborted();

    rpc::Environment& home_;
    const Peer peer_;
    std::unique_ptr<Paths> paths_;
    std::unique_ptr<gss::Auth> auth_;
    std::unique_ptr<ChannelOps> ops_;
    std::optional<rpc::TrunkingDetector> trunking_; // from its first session on
    std::atomic<bool> is_offline_ = false;
    io::Signal went_offline_;
    std::optional<Error> abort_reason_;
    io::Signal aborted_;
    bool has_heard_of_abort_ = false; // the worker's
    unsigned failures_ = 0;           // in a row, to restore it
    io::Cancellation stopping_;
    io::TaskGroup restoring_;
};

} // namespace nfsrdma
