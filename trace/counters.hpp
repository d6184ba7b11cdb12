// The counters that every client keeps in its ring file, whether or not anyone reads them.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "lib/base/buckets.hpp"

// A `total` only rises. A `level` is a present amount.
// clang-format off
#define NFSRDMA_PATH_COUNTERS(C)                                                                \
    C(calls, total, "Attempts at calls that were given to the path")                            \
    C(calls_in_flight, level, "Calls that the path holds, sent or waiting")                     \
    C(calls_overdue, level, "Those of them that began over a second ago")                       \
    C(calls_awaiting_connection, level, "Calls that no path can take, on the first path")       \
    C(calls_awaiting_ticket, level, "Calls that wait for Kerberos, on the first path")          \
    C(oldest_call_nanoseconds, level, "The age of the oldest call of those four kinds")         \
    C(sent_bytes, total, "Bytes of the calls that were answered")                               \
    C(received_bytes, total, "Bytes of their replies")                                          \
    C(read_chunks, total, "Read chunks offered, long calls included")                           \
    C(write_chunks, total, "Write chunks offered")                                              \
    C(reply_chunks, total, "Reply chunks offered")                                              \
    C(keys_mapped, total, "Keys made valid for a call")                                         \
    C(keys_invalidated_by_server, total, "Keys that a Send With Invalidate ended")              \
    C(keys_invalidated_by_client, total, "Keys that the client invalidated")                    \
    C(keys_recycled, total, "Valid keys that were destroyed with their connection")             \
    C(keys_in_use, level, "Keys that calls hold")                                               \
    C(keys_pooled, level, "Keys that exist, in use or free")                                    \
    C(keys_limit, level, "The most keys that the pool may have")                                \
    C(requests_in_use, level, "Request buffers that calls hold")                                \
    C(requests_pooled, level, "Request buffers that exist")                                     \
    C(receives_posted, level, "Reply buffers that wait for a message")                          \
    C(credits_requested, level, "Credits that the client asks for")                             \
    C(credits_granted, level, "Credits that the server grants, up to those asked for")          \
    C(credits_in_use, level, "Calls sent and not yet answered")                                 \
    C(credit_waits, total, "Times that calls began to wait for a credit")                       \
    C(buffer_waits, total, "Times that calls began to wait for buffers or locked memory")       \
    C(key_waits, total, "Times that calls began to wait for keys")                              \
    C(pinned_bytes, level, "Memory that is registered with the device")                         \
    C(copied_bytes, total, "Payload bytes that the transport copied")                           \
    C(reconnects, total, "Connections that were restored")                                      \
    C(failed_reconnects, total, "Attempts to restore one that failed")                          \
    C(probe_nanoseconds, level, "The smoothed round trip of the path's probes, or 0 with none")

#define NFSRDMA_PROCEDURE_COUNTERS(C)                                                           \
    C(calls, total, "Calls that completed")                                                     \
    C(errors, total, "Those that got no usable reply; an NFS status is a reply")                \
    C(retransmissions, total, "Attempts after the first")                                       \
    C(sent_bytes, total, "Bytes of the calls")                                                  \
    C(received_bytes, total, "Bytes of the replies")                                            \
    C(nanoseconds, total, "The sum of their latencies")

#define NFSRDMA_CLIENT_COUNTERS(C)                                                              \
    C(requests_in_progress, level, "Requests from the kernel that a mount is serving")          \
    C(requests_awaiting_locks, level, "Those of them that wait for a lock")                     \
    C(unstable_bytes, level, "Memory that holds written data until it is committed")            \
    C(buffered_bytes, total, "Written bytes that were copied into that memory")                 \
    C(rewritten_bytes, total, "Written bytes sent again because the write verifier changed")
// clang-format on

namespace nfsrdma::trace {

inline constexpr size_t max_paths = 296; // a mount's own, and 256 to data servers
inline constexpr size_t max_procedures = 64;

// It has one writer, which never acts on its value: a reader may have scribbled on it.
class Counter {
public:
    uint64_t get() const { return value_.load(std::memory_order_relaxed); }
    void set(uint64_t value) { value_.store(value, std::memory_order_relaxed); }
    void add(uint64_t amount = 1) { set(get() + amount); }
    void subtract(uint64_t amount = 1) { set(get() - amount); }

private:
    std::atomic<uint64_t> value_;
};

// Latencies in nanoseconds: four buckets for each doubling, from 1 µs to over an hour.
struct Histogram : base::Buckets<10, 2, 32> {
    std::array<Counter, size> buckets;
};

// As in Linux's RTRS. `unused` marks a row that no path has.
enum class PathState : uint8_t {
    unused,
    connecting,
    connecting_err,
    reconnecting,
    connected,
    closing,
    closed,
    dead
};
#define NFSRDMA_PATH_STATES "UNUSED|CONNECTING|CONNECTING_ERR|RECONNECTING|CONNECTED|CLOSING|CLOSED|DEAD"

// Whom a path leads to: the server that was mounted, its NLM service, or a data server of pNFS.
enum class PathRole : uint8_t { mounted, locks, data_server };

#define NFSRDMA_COUNTER_MEMBER(name, kind, summary) Counter name;

// Text is ended by NUL or by its array.
struct alignas(128) PathCounters { // different threads write neighbouring rows
    Counter state;
    Counter thread;
    Counter role;
    std::array<char, 64> peer;
    std::array<char, 192> transport;
    NFSRDMA_PATH_COUNTERS(NFSRDMA_COUNTER_MEMBER)
};

struct ProcedureCounters {
    std::array<char, 32> name; // empty in a row that is unused
    NFSRDMA_PROCEDURE_COUNTERS(NFSRDMA_COUNTER_MEMBER)
    Histogram latency;
};

struct Counters {
    Counter started_ns; // CLOCK_MONOTONIC
    NFSRDMA_CLIENT_COUNTERS(NFSRDMA_COUNTER_MEMBER)
    std::array<PathCounters, max_paths> paths;
    std::array<ProcedureCounters, max_procedures> procedures;
};

#undef NFSRDMA_COUNTER_MEMBER

} // namespace nfsrdma::trace
