// The operations on client ids and sessions (RFC 8881, sections 18.34 to 18.51).
#pragma once

#include "lib/nfs4/wire.hpp"

namespace nfsrdma::nfs4 {

inline constexpr uint32_t callback_program = 0x4000'0000;

// The result's direction and RDMA mode are of no use here.
struct BindConnToSessionResult {
    SessionId session{};
    uint32_t direction = 0;
    bool rdma_mode = false;
    XDR_FIELDS { codec(self.session, self.direction, self.rdma_mode); }
};
// Linux refuses the plain back direction on a connection that a SEQUENCE has already bound.
struct BindConnToSession : Operation<41, BindConnToSessionResult> {
    enum class Direction : uint32_t { fore = 1, fore_or_both = 3 };
    SessionId session{};
    Direction direction = Direction::fore_or_both;
    XDR_FIELDS { codec(self.session, self.direction, false); }
};

struct Implementation {
    Name domain, name;
    WireTime date;
    XDR_FIELDS { codec(self.domain, self.name, self.date); }
};
// What a client takes a server for, and what that says it is (section 13.1).
inline constexpr uint32_t as_metadata_server = 0x2'0000, as_data_server = 0x4'0000;

struct ExchangeIdResult {
    static constexpr uint32_t confirmed = 0x8000'0000;
    uint64_t client_id = 0;
    uint32_t sequence = 0, flags = 0, protection = 0;
    uint64_t server_minor_id = 0;
    Name server_major_id, server_scope;
    xdr::Array<Implementation, 1> implementation;
    XDR_FIELDS {
        codec(self.client_id, self.sequence, self.flags, self.protection);
        codec.require(self.protection == 0);
        codec(self.server_minor_id, self.server_major_id, self.server_scope, self.implementation);
    }
};
// With no state protection.
struct ExchangeId : Operation<42, ExchangeIdResult> {
    Verifier incarnation{};
    Name owner;
    uint32_t role = 0;
    xdr::Array<Implementation, 1> implementation;
    XDR_FIELDS { codec(self.incarnation, self.owner, self.role, uint32_t{0}, self.implementation); }
};

struct ChannelAttrs {
    uint32_t header_pad = 0;
    uint32_t max_request = 0, max_reply = 0, max_cached_reply = 0, max_operations = 0, slots = 0;
    xdr::Array<uint32_t, 1> read_depth;
    XDR_FIELDS {
        codec(self.header_pad, self.max_request, self.max_reply, self.max_cached_reply, self.max_operations,
              self.slots, self.read_depth);
    }
};
struct CreateSessionResult {
    SessionId session{};
    uint32_t sequence = 0, flags = 0;
    ChannelAttrs fore, back;
    XDR_FIELDS { codec(self.session, self.sequence, self.flags, self.fore, self.back); }
};
// Callbacks are to come with one flavour, AUTH_NONE.
struct CreateSession : Operation<43, CreateSessionResult> {
    static constexpr uint32_t with_backchannel = 2;
    uint64_t client_id = 0;
    uint32_t sequence = 0, flags = 0;
    ChannelAttrs fore, back;
    XDR_FIELDS {
        codec(self.client_id, self.sequence, self.flags, self.fore, self.back, callback_program, uint32_t{1},
              rpc::AuthFlavor::none);
    }
};

struct DestroySession : Operation<44> {
    SessionId session{};
    XDR_FIELDS { codec(self.session); }
};

struct SlotUse {
    SessionId session{};
    uint32_t sequence = 0, slot = 0, highest_slot = 0;
    XDR_FIELDS { codec(self.session, self.sequence, self.slot, self.highest_slot); }
};
struct SequenceResult {
    static constexpr uint32_t backchannel_down = 0x001 | 0x200;
    static constexpr uint32_t state_revoked = 0x008 | 0x010 | 0x020 | 0x040;
    static constexpr uint32_t reclaim_needed = 0x100;
    static constexpr uint32_t backchannel_fault = 0x400;
    SlotUse use;
    uint32_t target_slot = 0, flags = 0;
    XDR_FIELDS { codec(self.use, self.target_slot, self.flags); }
};
struct Sequence : Operation<53, SequenceResult> {
    SlotUse use;
    bool cache_reply = false;
    XDR_FIELDS { codec(self.use, self.cache_reply); }
};

struct DestroyClientId : Operation<57> {
    uint64_t client_id = 0;
    XDR_FIELDS { codec(self.client_id); }
};

// For all file systems at once.
struct ReclaimComplete : Modifying<58> {
    XDR_FIELDS { codec(false); }
};

} // namespace nfsrdma::nfs4
