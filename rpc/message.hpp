// The headers of ONC RPC calls and replies (RFC 5531, section 9).
#pragma once

#include <string_view>

#include "rpc/credential.hpp"
#include "rpc/io/result.hpp"
#include "rpc/xdr/types.hpp"

namespace nfsrdma::rpc {

inline constexpr uint32_t rpc_version = 2;

enum class Direction : uint32_t { call = 0, reply = 1 };

enum class AcceptStatus : uint32_t {
    success = 0,
    program_unavailable = 1,
    program_mismatch = 2,
    procedure_unavailable = 3,
    garbage_arguments = 4,
    system_error = 5,
};

enum class RejectStatus : uint32_t { rpc_mismatch = 0, auth_error = 1 };

enum class AuthStatus : uint32_t {
    ok = 0,
    rejected_credential = 2,
    rejected_verifier = 4,
    too_weak = 5,
    gss_credential_problem = 13,
    gss_context_problem = 14,
};

// Whether the server denied a call because it has forgotten the context, or that has expired.
bool is_stale_context(const Error& error);

struct Procedure {
    uint32_t program = 0;
    uint32_t version = 0;
    uint32_t number = 0;
    std::string_view name;
};

struct IgnoredAuth {
    AuthFlavor flavor = AuthFlavor::none;
    xdr::Ignored<Credential::max_body> body;
    XDR_FIELDS { codec(self.flavor, self.body); }
};

struct VersionRange {
    uint32_t low = 0;
    uint32_t high = 0;
    XDR_FIELDS { codec(self.low, self.high); }
};

struct AcceptedReply {
    IgnoredAuth verifier;
    AcceptStatus status = AcceptStatus::success;
    VersionRange versions;
    XDR_FIELDS {
        codec(self.verifier, self.status);
        codec.when(self.status == AcceptStatus::program_mismatch, self.versions);
    }
};

struct RejectedReply {
    RejectStatus status = RejectStatus::rpc_mismatch;
    VersionRange versions;
    AuthStatus auth_status = AuthStatus::ok;
    XDR_FIELDS {
        codec(self.status);
        codec.either(self.status == RejectStatus::rpc_mismatch, self.versions, self.auth_status);
    }
};

struct ReplyHeader {
    uint32_t xid = 0;
    Direction direction = Direction::reply;
    bool denied = false;
    AcceptedReply accepted;
    RejectedReply rejected;
    XDR_FIELDS {
        codec(self.xid, self.direction, self.denied);
        codec.require(self.direction == Direction::reply);
        codec.either(self.denied, self.rejected, self.accepted);
    }

    // Succeeds if results follow.
    Result<void> outcome(const Procedure& procedure) const;
};

} // namespace nfsrdma::rpc
