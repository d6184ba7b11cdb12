// What lets a further thread move a file's data on connections of its own, with none of the backend's state.
#pragma once

#include "lib/core/backend.hpp"
#include "rpc/path_vetter.hpp"

namespace nfsrdma {

// It belongs to its thread's loop. An error from the NFS layer means only that the backend must do the work
// itself.
class Carrier : io::Pinned {
public:
    virtual ~Carrier() = default;

    virtual io::Task<ReadReply> read(const Ticket& ticket, uint64_t offset, io::Payload destination) = 0;
    virtual io::Task<WriteReply> write(const Ticket& ticket, uint64_t offset, io::Payload source,
                                       Stability stability) = 0;

    virtual void join(const Admission& /*admission*/) {}
    // False from when the server has forgotten its admission.
    virtual bool is_admitted() const { return true; }
    // Makes sure that it reaches the backend's server, which also restores a connection.
    virtual io::Task<void> check(io::TimePoint deadline) = 0;
    virtual io::Task<rpc::PathVetter::Verdict> vet(rpc::Path& path) = 0;
};

} // namespace nfsrdma
