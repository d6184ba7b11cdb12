// The operations that only NFSv4.0 has (RFC 7530, section 16).
#pragma once

#include "lib/nfs4/session_wire.hpp"
#include "lib/nfs4/state_wire.hpp"

namespace nfsrdma::nfs4 {

struct OpenConfirm : Modifying<20, StateId> {
    StateId stateid;
    uint32_t seqid = 0;
    XDR_FIELDS { codec(self.stateid, self.seqid); }
};

struct Renew : Operation<30> {
    uint64_t client_id = 0;
    XDR_FIELDS { codec(self.client_id); }
};

struct OfferedClientId {
    uint64_t client_id = 0;
    Verifier confirmation{};
    XDR_FIELDS { codec(self.client_id, self.confirmation); }
};
// It names an address at which nobody can be called back, so the server grants no delegations.
struct SetClientId : Operation<35, OfferedClientId> {
    Verifier incarnation{};
    Name owner;
    XDR_FIELDS {
        codec(self.incarnation, self.owner, callback_program, Name{"tcp"}, Name{"0.0.0.0.0.0"}, uint32_t{0});
    }
};

struct SetClientIdConfirm : Operation<36> {
    OfferedClientId offer;
    XDR_FIELDS { codec(self.offer); }
};

struct ReleaseLockOwner : Operation<39> {
    StateOwner owner;
    XDR_FIELDS { codec(self.owner); }
};

} // namespace nfsrdma::nfs4
