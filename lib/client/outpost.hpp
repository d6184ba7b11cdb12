// A mount's presence on one lane: paths of its own to the server, and a carrier on them.
#pragma once

#include "lib/client/lane.hpp"
#include "lib/client/paths.hpp"
#include "lib/core/carrier.hpp"

namespace nfsrdma {

// Home makes and destroys it, and its tasks run on the lane. close() must end before it is destroyed.
//
// A call that it takes on is retried there as it would be at home, so that a WRITE keeps its XID and slot.
// While it lacks a connection or an admission it declines new ones.
class Outpost : io::Pinned {
public:
    // `on_offline` runs at home, once for each time that it goes offline.
    Outpost(Lane& on, rpc::Environment& home, io::Callback on_offline);

    io::Task<void> connect(const Options& options, const Servers& servers, const Backend& backend);
    io::Task<void> join(Admission admission, io::TimePoint deadline);
    io::Task<void> check();
    io::Task<void> close();

    // After an error that is left to home, home must make the call itself.
    io::Task<ReadReply> read(const Ticket& ticket, uint64_t offset, io::Payload destination);
    io::Task<WriteReply> write(const Ticket& ticket, uint64_t offset, io::Payload source,
                               Stability stability);
    static bool is_left_to_home(const Error& error) { return error.layer() == Layer::nfs; }

    // For any thread.
    bool is_offline() const { return is_offline_.load(std::memory_order_relaxed); }
    // For home.
    void go_online() { is_offline_ = false; }
    // Fails every call, now and later. It may not follow close().
    void abort(const Error& reason);

    Lane& lane;

private:
    Result<void> check_online();
    void on_aborted();

    std::unique_ptr<Paths> paths_;
    std::unique_ptr<Carrier> carrier_;
    std::optional<rpc::PathVetter> vetter_;
    std::atomic<bool> is_offline_ = false;
    io::Signal went_offline_;
    std::optional<Error> abort_reason_;
    io::Signal aborted_;
};

} // namespace nfsrdma
