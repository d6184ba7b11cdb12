// What `why` gathers while it watches: where the time of calls and requests went, and what still waits.
#pragma once

#include <map>
#include <optional>

#include "trace/sample.hpp"
#include "trace/stat/feed.hpp"

namespace nfsrdma::trace {

// Up to `client`, these are the fields of rpc_time.
enum class Cause : uint8_t {
    slots,
    connection,
    credits,
    buffers,
    keys,
    registration,
    wire,
    copying,
    client,
    metadata,
    ticket,
    held,
    fuse,
    queue,
    locks
};

struct CauseName {
    std::string_view name;
    std::string_view description;
};
inline constexpr std::array<CauseName, static_cast<size_t>(Cause::locks) + 1> cause_names{{
    {"slots", "waiting for a session slot"},
    {"connection", "waiting for a connection"},
    {"credits", "waiting for credits"},
    {"buffers", "waiting for buffers"},
    {"keys", "waiting for keys"},
    {"registration", "registration"},
    {"wire", "wire and server, for data"},
    {"copying", "copying"},
    {"client", "queued in the client"},
    {"metadata", "wire and server, for metadata"},
    {"ticket", "waiting for Kerberos"},
    {"held", "held back by the server"},
    {"fuse", "in the FUSE daemon"},
    {"queue", "in the kernel's FUSE queue"},
    {"locks", "waiting for file locks"},
}};

struct Tally {
    uint64_t calls = 0;
    uint64_t nanoseconds = 0; // on the wire and in the server
};

struct Evidence {
    std::array<uint64_t, cause_names.size()> nanoseconds{};
    uint64_t calls = 0;
    uint64_t requests = 0;
    uint64_t lost = 0;
    std::map<std::string, Tally, std::less<>> metadata; // by procedure
    uint64_t transfers = 0;                             // READs and WRITEs
    uint64_t transferred_bytes = 0;
    std::map<uint16_t, Tally> transfers_by_path;
    uint64_t calls_fenced_by_client = 0;
    uint64_t registration_failures = 0;

    // A recording has none of these.
    std::optional<Sample> counters;
    std::optional<uint64_t> requests_in_kernel; // at the end
    uint32_t pid = 0;
    bool is_mount = false;
    bool is_stopped = false;
    bool uses_kerberos = false;

    uint64_t& spent(Cause cause) { return nanoseconds.at(static_cast<size_t>(cause)); }
    uint64_t spent(Cause cause) const { return nanoseconds.at(static_cast<size_t>(cause)); }
    uint64_t metadata_calls() const;
};

Evidence gather_evidence(Selection selection);

} // namespace nfsrdma::trace
