// NFSv4's basic types and status codes (RFC 8881, sections 3 and 15).
#pragma once

#include "lib/proto/backend.hpp"

namespace nfsrdma::nfs4 {

inline constexpr uint32_t program = 100003;
inline constexpr uint32_t version = 4;
inline constexpr size_t opaque_limit = 1024;

// Those that the client acts on. The rest only become errors.
enum class Status : uint32_t {
    ok = 0,
    io_error = 5,
    no_device = 6,
    invalid = 22,
    bad_handle = 10001,
    not_supported = 10004,
    too_small = 10005,
    delay = 10008,
    same = 10009,
    client_id_in_use = 10017,
    denied = 10010,
    expired = 10011,
    grace = 10013,
    share_denied = 10015,
    wrong_security = 10016,
    resource = 10018,
    moved = 10019,
    no_handle = 10020,
    minor_version_mismatch = 10021,
    stale_client_id = 10022,
    stale_stateid = 10023,
    old_stateid = 10024,
    bad_stateid = 10025,
    bad_seqid = 10026,
    not_same = 10027,
    symlink = 10029,
    no_grace = 10033,
    bad_xdr = 10036,
    bad_owner = 10039,
    illegal_operation = 10044,
    admin_revoked = 10047,
    callback_path_down = 10048,
    bad_session = 10052,
    bad_slot = 10053,
    complete_already = 10054,
    connection_not_bound = 10055,
    layout_try_later = 10058,
    layout_unavailable = 10059,
    no_matching_layout = 10060,
    recall_conflict = 10061,
    misordered = 10063,
    sequence_position = 10064,
    retry_uncached = 10068,
    too_many_operations = 10070,
    not_in_session = 10071,
    false_retry = 10076,
    bad_high_slot = 10077,
    dead_session = 10078,
    delegation_revoked = 10087,
};

Error error_of(Status status);
// Status::ok for a success, and for an error that is not the server's answer.
Status status_of(const Result<void>& outcome);
// The server has revoked the stateid, and remembers it until it is freed.
bool is_revoked(Status status);
// For any reason, the server no longer honours the stateid.
bool is_lost_state(Status status);

// Those that the client can use (RFC 8881, section 13, and RFC 8435).
enum class LayoutType : uint32_t { none = 0, files = 1, flexible_files = 4 };

using Name = xdr::String<opaque_limit>;
using SessionId = std::array<std::byte, 16>;

// All zeros is the anonymous stateid.
struct StateId {
    uint32_t sequence = 0;
    std::array<std::byte, 12> other{};
    XDR_FIELDS { codec(self.sequence, self.other); }

    // Stands for whichever sequence number is the server's latest (section 8.2.2).
    StateId latest() const { return {0, other}; }
    void advance() { sequence = std::max(sequence + 1, 1U); }
};

struct ChangeInfo {
    bool atomic = false;
    uint64_t before = 0, after = 0;
    XDR_FIELDS { codec(self.atomic, self.before, self.after); }
};

struct WireTime {
    int64_t seconds = 0;
    uint32_t nanoseconds = 0;
    XDR_FIELDS { codec(self.seconds, self.nanoseconds); }
};

// An operation is the struct of its arguments, which names these three.
template <uint32_t code, class Results = xdr::Void, bool modifying = false>
struct Operation {
    static constexpr uint32_t opcode = code;
    // Running it twice would differ from running it once, so its reply must be cached.
    static constexpr bool modifies = modifying;
    using Result = Results;
};

template <uint32_t code, class Results = xdr::Void>
using Modifying = Operation<code, Results, true>;

} // namespace nfsrdma::nfs4
