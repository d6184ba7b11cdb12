// What an NFSv4 server has granted: opens, locks and delegations, and the grace period after a restart.
// Leases never expire, so no lock is ever lost through the server's fault.
#pragma once

#include "lib/nfs4/state_wire.hpp"
#include "tests/simulation/cluster/server/disk.hpp"

namespace nfsrdma::simulation::cluster {

class Nfs4State : io::NonMovable {
public:
    // From here on, the numbers are of the client ids that new daemons use until they have taken over.
    static constexpr size_t first_provisional_client = 100;

    // Asks a client to return its delegation of a file.
    using Recall = std::function<void(size_t client, const nfs4::StateId& stateid, uint32_t file)>;

    Nfs4State(World& world, bool delegates, Recall recall)
        : world_(world), delegates_(delegates), recall_(std::move(recall)) {}

    // As on Linux, the grace period lasts until every client from before has finished reclaiming.
    void restart();
    Code complete_reclaim(size_t client);
    void forget_client(size_t client);
    bool is_in_grace() const { return !reclaiming_.empty(); }
    // Whether the client may now reclaim state, or take new state.
    Code check_period(size_t client, bool reclaims) const;

    // Recalls other clients' delegations that are in the way, and then says to try later.
    Code break_delegations(size_t client, const DiskFile& file, bool will_change);
    void revoke(const nfs4::StateId& stateid);

    nfs4::OpenResult open(size_t client, const DiskFile& file, const nfs4::Open& asked, bool may_delegate);
    Code downgrade(size_t client, const DiskFile& file, nfs4::StateId& stateid, uint32_t share);
    Code close(size_t client, const DiskFile& file, const nfs4::StateId& stateid);
    Code return_delegation(size_t client, const DiskFile& file, const nfs4::StateId& stateid);
    Code check_io(size_t client, const DiskFile& file, const nfs4::StateId& stateid, bool writes);
    Code test(size_t client, const nfs4::StateId& stateid);
    Code free(size_t client, const nfs4::StateId& stateid);

    // Each appends the result, or the denial.
    Code lock(size_t client, const DiskFile& file, const nfs4::Lock& asked, Blob& result);
    Code unlock(size_t client, const DiskFile& file, const nfs4::StateId& stateid, uint64_t offset,
                uint64_t length, Blob& result);

private:
    enum class Kind : uint8_t { open, lock, delegation };
    struct Range {
        uint64_t start, end;
        bool is_exclusive;
    };
    struct Grant {
        Kind kind = Kind::open;
        size_t client = 0;
        uint32_t file = 0;
        std::string owner;
        uint32_t share = 0;
        uint64_t open = 0; // that a lock was taken through
        std::vector<Range> ranges;
        uint64_t number = 0;
        uint32_t sequence = 0;

        nfs4::StateId stateid() const;
        nfs4::StateId advance();
        void cut_out(uint64_t start, uint64_t end);
    };

    Grant* find(size_t client, const nfs4::StateId& stateid);
    Code find(size_t client, const DiskFile& file, const nfs4::StateId& stateid, Kind kind, Grant*& found);
    Grant& find_or_add(Kind kind, size_t client, const DiskFile& file, const std::string& owner);
    nfs4::OfferedDelegation delegate(size_t client, const DiskFile& file, uint32_t share);

    World& world_;
    const bool delegates_;
    const Recall recall_;
    std::map<uint64_t, Grant> grants_; // by number, which no restart uses again
    uint64_t last_number_ = 0;
    std::set<uint64_t> unlocked_; // the locks that have no range left, even once they are freed
    std::set<size_t> complete_, reclaiming_;
};

} // namespace nfsrdma::simulation::cluster
