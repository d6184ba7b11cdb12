// The operations on opens, locks and delegations.
#pragma once

#include "lib/nfs4/attributes.hpp"

namespace nfsrdma::nfs4 {

inline constexpr uint32_t deny_none = 0;

// Share access, as bits.
inline constexpr uint32_t share_read = 1;
inline constexpr uint32_t share_write = 2;
inline constexpr uint32_t share_both = 3;
inline constexpr uint32_t want_no_delegation = 0x400;

struct StateOwner {
    uint64_t client_id = 0;
    Name owner;
    XDR_FIELDS { codec(self.client_id, self.owner); }
};

struct Close : Modifying<4, StateId> {
    StateId stateid;
    uint32_t seqid = 0;
    XDR_FIELDS { codec(self.seqid, self.stateid); }
};

template <class Base>
struct WithStateId : Base {
    StateId stateid;
    XDR_FIELDS { codec(self.stateid); }
};
using DelegReturn = WithStateId<Modifying<8>>;
using FreeStateId = WithStateId<Modifying<45>>;

enum class LockKind : uint32_t { read = 1, write = 2, read_and_wait = 3, write_and_wait = 4 };

struct LockConflict {
    uint64_t offset = 0, length = 0;
    LockKind kind = LockKind::read;
    StateOwner owner;
    XDR_FIELDS { codec(self.offset, self.length, self.kind, self.owner); }
};

// `stateid` is the open's for a new owner, and otherwise the owner's own.
struct Lock : Modifying<12, StateId> {
    using Denial = LockConflict;
    LockKind kind = LockKind::read;
    bool reclaim = false;
    uint64_t offset = 0, length = 0;
    bool is_new_owner = false;
    StateId stateid;
    StateOwner owner;
    uint32_t open_seqid = 0, seqid = 0;
    XDR_FIELDS {
        codec(self.kind, self.reclaim, self.offset, self.length, self.is_new_owner);
        codec.when(self.is_new_owner, self.open_seqid);
        codec(self.stateid, self.seqid);
        codec.when(self.is_new_owner, self.owner);
    }
};

struct LockT : Operation<13> {
    using Denial = LockConflict;
    LockKind kind = LockKind::read;
    uint64_t offset = 0, length = 0;
    StateOwner owner;
    XDR_FIELDS { codec(self.kind, self.offset, self.length, self.owner); }
};

struct LockU : Modifying<14, StateId> {
    StateId stateid;
    uint64_t offset = 0, length = 0;
    uint32_t seqid = 0;
    XDR_FIELDS { codec(LockKind::write, self.seqid, self.stateid, self.offset, self.length); }
};

struct OfferedDelegation {
    enum class Type : uint32_t { none = 0, read = 1, write = 2, none_because = 3 };
    Type type = Type::none;
    StateId stateid;
    bool is_recalled = false;
    // Every close writes out, so the space limit does not matter. ACCESS replaces the entry.
    std::array<uint32_t, 3> space_limit{}, entry{};
    xdr::Ignored<max_owner> entry_name;
    uint32_t reason = 0;
    bool will_signal = false;
    XDR_FIELDS {
        codec(self.type);
        codec.require(self.type <= Type::none_because);
        codec.when(self.is_granted(), self.stateid, self.is_recalled);
        codec.when(self.type == Type::write, self.space_limit);
        codec.when(self.is_granted(), self.entry, self.entry_name);
        codec.when(self.type == Type::none_because, self.reason);
        codec.when(self.type == Type::none_because && (self.reason == 1 || self.reason == 2),
                   self.will_signal);
    }

    bool is_granted() const { return type == Type::read || type == Type::write; }
};

struct OpenResult {
    static constexpr uint32_t must_be_confirmed = 0x02;
    static constexpr uint32_t may_notify_lock = 0x20;
    StateId stateid;
    ChangeInfo directory;
    uint32_t flags = 0;
    Bitmap set;
    OfferedDelegation delegation;
    XDR_FIELDS { codec(self.stateid, self.directory, self.flags, self.set, self.delegation); }
};

struct Open : Modifying<18, OpenResult> {
    enum class How : uint32_t { guarded = 1, by_verifier_alone = 2, exclusive = 3 };
    // NFSv4.0 has only the first two. Later versions are given a name only to create it.
    enum class Claim : uint32_t { name = 0, previous = 1, handle = 4, delegation = 5 };
    uint32_t share = 0;
    StateOwner owner;
    Claim claim = Claim::handle;
    How how = How::guarded;
    Verifier verifier{};
    SentAttributes attributes;
    Name name;
    StateId delegation;
    bool creates = false;
    uint32_t seqid = 0;
    XDR_FIELDS {
        codec(self.seqid, self.share, deny_none, self.owner, self.creates);
        codec.when(self.creates, self.how);
        codec.when(self.creates && self.how != How::guarded, self.verifier);
        codec.when(self.creates && self.how != How::by_verifier_alone, self.attributes);
        codec(self.claim);
        codec.when(self.claim == Claim::name, self.name);
        codec.when(self.claim == Claim::previous, OfferedDelegation::Type::none);
        codec.when(self.claim == Claim::delegation, self.delegation);
    }
};

struct OpenDowngrade : Modifying<21, StateId> {
    StateId stateid;
    uint32_t share = 0;
    uint32_t seqid = 0;
    XDR_FIELDS { codec(self.stateid, self.seqid, self.share, deny_none); }
};

inline constexpr size_t stateids_per_test = 32;
struct TestStateId : Operation<55, xdr::Array<Status, stateids_per_test>> {
    xdr::Array<StateId, stateids_per_test> stateids;
    XDR_FIELDS { codec(self.stateids); }
};

} // namespace nfsrdma::nfs4
