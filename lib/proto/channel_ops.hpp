// One version of NFS on a worker's own connections, with none of the backend's state.
#pragma once

#include "lib/proto/data.hpp"
#include "rpc/trunking_detector.hpp"

namespace nfsrdma {

// It belongs to the worker's loop. An error from the NFS layer means only that the backend must do the work
// itself.
class ChannelOps : io::NonMovable {
public:
    virtual ~ChannelOps() = default;

    virtual io::Task<ReadReply> read(const IoTarget& target, uint64_t offset, io::Payload destination) = 0;
    virtual io::Task<WriteReply> write(const IoTarget& target, uint64_t offset, io::Payload source,
                                       Stability stability) = 0;

    // This alone runs on the backend's loop. It replaces the former session, once the worker has joined.
    virtual io::Task<void> create_session(io::TimePoint /*deadline*/) { co_return {}; }
    virtual void join_session() {}
    virtual bool has_lost_session() const { return false; }
    // Makes sure that it reaches the backend's server, which also restores a connection.
    virtual io::Task<void> check(io::TimePoint deadline) = 0;
    virtual io::Task<rpc::TrunkingDetector::Verdict> detect_trunking(rpc::Path& path) = 0;
};

} // namespace nfsrdma
