// The one table of trace events, from which the emitters, the decoder and the list all derive.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "trace/counters.hpp"

// A format names an event's fields and says how to print them:
//   {name} decimal, {name:x} hexadecimal, {name:errno} an error, {name:A|B} a value by name,
//   {name:s} text. Text fields come last.
// `always` events are rare, and are recorded with no reader attached.
#define NFSRDMA_SEGMENT "{length}@{offset:x}:{handle:x}"
#define NFSRDMA_MORE " ({order:more|last})"
#define NFSRDMA_KEY "mr.id={mr_id} " NFSRDMA_SEGMENT " ({direction:TO_DEVICE|FROM_DEVICE|BIDIR})"
#define NFSRDMA_COMPLETION                                                                         \
    "{status:SUCCESS|WR_FLUSH_ERR|LOC_LEN_ERR|LOC_PROT_ERR|MW_BIND_ERR|REM_ACCESS_ERR|REM_OP_ERR|" \
    "RETRY_EXC_ERR|RNR_RETRY_EXC_ERR|GENERAL_ERR} vendor_err={vendor_err:x}"
#define NFSRDMA_DEVICE "device={device:s}"
#define NFSRDMA_PATH                        \
    "state={state:" NFSRDMA_PATH_STATES     \
    "} attempts={attempts}/{max_attempts} " \
    "({limit:endless|limited}) "            \
    "failed={failed_reconnects} succeeded={reconnects} peer={peer:s}"
// By the kernel's opcode.
#define NFSRDMA_FUSE_OPERATION                                                                            \
    "{operation:0|LOOKUP|FORGET|GETATTR|SETATTR|READLINK|SYMLINK|7|MKNOD|MKDIR|UNLINK|RMDIR|RENAME|LINK|" \
    "OPEN|READ|WRITE|STATFS|RELEASE|19|FSYNC|SETXATTR|GETXATTR|LISTXATTR|REMOVEXATTR|FLUSH|INIT|OPENDIR|" \
    "READDIR|RELEASEDIR|FSYNCDIR|GETLK|SETLK|SETLKW|ACCESS|CREATE|INTERRUPT|BMAP|DESTROY|IOCTL|POLL|"     \
    "NOTIFY_REPLY|BATCH_FORGET|FALLOCATE|READDIRPLUS|RENAME2|LSEEK|COPY_FILE_RANGE}"

// clang-format off
#define NFSRDMA_EVENTS(E)                                                                                    \
    E(xprtrdma_chunk_read, on_demand, "pos={position} " NFSRDMA_SEGMENT NFSRDMA_MORE,                        \
      "a Read segment was encoded")                                                                          \
    E(xprtrdma_chunk_write, on_demand, NFSRDMA_SEGMENT NFSRDMA_MORE, "a Write segment was encoded")          \
    E(xprtrdma_chunk_reply, on_demand, NFSRDMA_SEGMENT NFSRDMA_MORE, "a Reply segment was encoded")          \
    E(xprtrdma_decode_seg, on_demand, NFSRDMA_SEGMENT, "the server returned a segment")                      \
    E(xprtrdma_marshal, on_demand,                                                                           \
      "hdr={header_length} xdr={message_length} payload={payload_length} "                                   \
      "{rtype:inline|read list|*read list}/{wtype:inline|write list|reply chunk}",                           \
      "a call was built, with these chunk kinds")                                                            \
    E(xprtrdma_marshal_failed, always, "ret={error:errno}", "a call could not be built")                     \
    E(xprtrdma_reply, on_demand, "credits={credits}", "a reply was matched with its call")                   \
    E(xprtrdma_reply_rqst_err, always, "version={version} proc={type}", "a reply matched no call")           \
    E(xprtrdma_reply_hdr_err, always, "{reason:s}", "a reply's transport header was malformed")              \
    E(xprtrdma_err_vers, always, "versions=[{min}, {max}]", "the server refused the transport version")      \
    E(xprtrdma_err_chunk, always, "", "the server refused a call's chunks")                                  \
    E(xprtrdma_mr_map, on_demand, NFSRDMA_KEY, "a key's life began")                                         \
    E(xprtrdma_mr_unmap, on_demand, NFSRDMA_KEY, "a key's life ended")                                       \
    E(xprtrdma_mr_localinv, on_demand, NFSRDMA_KEY, "the client invalidates a key")                          \
    E(xprtrdma_mr_remoteinv, on_demand, NFSRDMA_KEY, "the server's Send invalidated a key")                  \
    E(xprtrdma_mr_recycle, always, NFSRDMA_KEY, "a live key was destroyed with its connection")              \
    E(xprtrdma_createmrs, on_demand, "count={count} total={total}", "the key pool grew")                     \
    E(xprtrdma_nomrs, always, "needed={needed} free={free}", "a call waits for keys")                        \
    E(xprtrdma_frwr_alloc, always, "mr.id={mr_id} rc={error:errno}", "a key could not be created")           \
    E(xprtrdma_frwr_dereg, always, "mr.id={mr_id} rc={error:errno}", "a key could not be released")          \
    E(xprtrdma_frwr_sgerr, always, "nents={pieces} max={limit}",                                             \
      "a payload has too many pieces for one chunk, and is copied")                                          \
    E(xprtrdma_frwr_maperr, always, "mapped={mapped} of {length} rc={error:errno}",                          \
      "a chunk could not be registered")                                                                     \
    E(xprtrdma_dma_maperr, always, "mapped={mapped} of {length} rc={error:errno}",                           \
      "the Send and Receive buffers could not be registered")                                                \
    E(xprtrdma_op_allocate, on_demand, "req={request} call={call_size} rcv={receive_size}",                  \
      "a call took a request buffer")                                                                        \
    E(xprtrdma_op_allocate_failed, always, "call={call_size} rcv={receive_size}",                            \
      "a call waits for a request buffer")                                                                   \
    E(xprtrdma_op_free, on_demand, "req={request} rep={reply}", "a call gave its buffers back")              \
    E(xprtrdma_noreps, always, "posted={posted} awaited={awaited}", "a call waits for a reply buffer")       \
    E(xprtrdma_leaked_rep, always, "req={request} rep={reply}",                                              \
      "a connection ended while a call still held its reply")                                                \
    E(xprtrdma_post_send, on_demand, "req={request} length={length} {signaled:unsignaled|signaled}",         \
      "a Send was queued")                                                                                   \
    E(xprtrdma_post_recvs, on_demand, "{count} new recvs, {posted} active", "Receives were posted")          \
    E(xprtrdma_wc_send, on_demand, NFSRDMA_COMPLETION, "a Send completed")                                   \
    E(xprtrdma_wc_receive, on_demand, "rep={reply} received={length} " NFSRDMA_COMPLETION,                   \
      "a Receive completed")                                                                                 \
    E(xprtrdma_wc_fastreg, always, NFSRDMA_COMPLETION, "a registration failed; they are never signaled")     \
    E(xprtrdma_wc_li, always, NFSRDMA_COMPLETION, "an invalidation failed in mid-chain")                     \
    E(xprtrdma_wc_li_wake, on_demand, NFSRDMA_COMPLETION, "a call's last invalidation completed")            \
    E(xprtrdma_create, always, "peer={peer:s}", "a transport was created")                                   \
    E(xprtrdma_op_connect, always, "delay={delay_ms}ms peer={peer:s}", "a connection was scheduled")         \
    E(xprtrdma_conn_start, always, "peer={peer:s} provider={provider:s}", "a connection attempt began")      \
    E(xprtrdma_conn_tout, always, "peer={peer:s}", "a connection attempt timed out")                         \
    E(xprtrdma_inline_thresh, always,                                                                        \
      "send={inline_send} recv={inline_recv} remote_inv={remote_invalidation:no|yes} "                       \
      "peer={peer:s} provider={provider:s}", "a connection came up, with these thresholds")                  \
    E(xprtrdma_disconnect, always, "rc={error:errno} peer={peer:s} {reason:s}", "a connection ended")        \
    E(xprtrdma_reconnect, always, "peer={peer:s}", "a lost connection was restored")                         \
    E(xprtrdma_op_close, always, "peer={peer:s}", "the client closed its connection")                        \
    E(xprtrdma_op_destroy, always, "peer={peer:s}", "a transport was destroyed")                             \
    E(xprtrdma_cb_setup, always, "reqs={slots} size={size}", "the server agreed to a backchannel")           \
    E(xprtrdma_cb_call, on_demand, "length={length}", "a callback arrived")                                  \
    E(xprtrdma_cb_reply, on_demand,                                                                          \
      "{accepted:SUCCESS|PROG_UNAVAIL|PROG_MISMATCH|PROC_UNAVAIL|GARBAGE_ARGS} status={status}",             \
      "a callback was answered")                                                                             \
    E(xprtrdma_qp_event, always, "device={device:s} {kind:s}", "the device reported an asynchronous event")  \
    E(xprtrdma_op_inject_dsc, always, "peer={peer:s}", "a disconnect was injected")                          \
    E(xprtrdma_remove, always, "peer={peer:s}", "a connection lost its device")            \
    E(xprtrdma_reinsert, always, "peer={peer:s}", "a transport that had lost its device has one again")      \
    E(rpcrdma_client_register, always, "index={index} " NFSRDMA_DEVICE,                                      \
      "an endpoint asked to hear of its device's removal")                                                   \
    E(rpcrdma_client_unregister, always, "index={index} " NFSRDMA_DEVICE,                                    \
      "an endpoint let go of its device")                                                                    \
    E(rpcrdma_client_add_one, always, NFSRDMA_DEVICE, "a device appeared")                                   \
    E(rpcrdma_client_remove_one, always, NFSRDMA_DEVICE, "a device is being removed")                        \
    E(rpcrdma_client_wait_on, always, "endpoints={endpoints} " NFSRDMA_DEVICE,                               \
      "its removal waits for these endpoints")                                                               \
    E(rpcrdma_client_remove_one_done, always, NFSRDMA_DEVICE, "the client holds nothing of the device")      \
    E(path_state, always, NFSRDMA_PATH, "a path changed its state")                                          \
    E(path_error_recovery, always, NFSRDMA_PATH, "a connected path failed")                                  \
    E(path_close_conns, always, NFSRDMA_PATH, "a path was closed, and tries no more")                        \
    E(path_reconnect_work, always, NFSRDMA_PATH, "a path began an attempt to reconnect")                     \
    E(nfs_done, on_demand,                                                                                   \
      "status={error:errno} nfs_status={status} direction={direction:none|read|write} "                      \
      "bytes={bytes} latency={latency_ns}ns {procedure:s}",                                                  \
      "an NFS operation ended, after any waits and retries")                                                 \
    E(nfs_rewrite, always, "offset={offset} length={length}",                                                \
      "data is sent again, as the write verifier changed")                                                   \
    E(pnfs_layoutget, on_demand,                                                                             \
      "file={file:x} iomode={iomode:none|read|rw} offset={offset} length={length} mirrors={mirrors} "        \
      "stripes={stripes} unit={unit}", "a segment of a layout was granted")                                  \
    E(pnfs_layoutreturn, on_demand, "file={file:x} errors={errors}", "a file's layout was given back")       \
    E(pnfs_recall, always, "kind={kind:device|file|fsid|all} file={file:x}",                                 \
      "the metadata server recalled layouts, or a device")                                                   \
    E(pnfs_error, always, "file={file:x} nfs_status={status} operation={operation} peer={peer:s}",           \
      "a data server failed a call, which the metadata server is told")                                      \
    E(pnfs_fallback, on_demand, "file={file:x} direction={direction:none|read|write} offset={offset}",       \
      "data went through the metadata server")                                                               \
    E(fuse_done, on_demand,                                                                                  \
      NFSRDMA_FUSE_OPERATION " node={node:x} uid={uid} pid={pid} status={error:errno} "                      \
      "bytes={bytes} latency={latency_ns}ns {name:s}",                                                       \
      "a request from the kernel was answered")                                                              \
    E(fuse_caller, on_demand, "pid={pid} process={process} {command:s}",                                     \
      "the process and command of a thread that makes requests")                                             \
    E(fuse_file, on_demand, "node={node:x} offset={offset} {part:s}",                                        \
      "a part of the path of a file that requests name")                                                     \
    E(rpc_ticket, on_demand, "waited={waited_ns}ns",                                                         \
      "a call had waited for Kerberos, which its rpc_time leaves out")                                       \
    E(rpc_time, on_demand, "slots={slots_ns} connection={connection_ns} credits={credits_ns} "               \
      "buffers={buffers_ns} keys={keys_ns} registration={registration_ns} wire={wire_ns} "                   \
      "copying={copying_ns} client={client_ns}",                                                             \
      "where a call's time went, in nanoseconds")                                                            \
    E(rpc_done, on_demand,                                                                                   \
      "rpc={error:errno} attempts={attempts} sent={sent} received={received} latency={latency_ns}ns "        \
      "direction={direction:none|read|write} invalidated_by={invalidated_by:none|server|client|both} "       \
      "{procedure:s}", "a call completed; nfs_done has the status in its reply")
// clang-format on

namespace nfsrdma::trace {

enum class Event : uint16_t {
#define NFSRDMA_ENUMERATOR(name, mode, format, summary) name,
    NFSRDMA_EVENTS(NFSRDMA_ENUMERATOR)
#undef NFSRDMA_ENUMERATOR
};

enum class Mode : uint8_t { on_demand, always };

struct EventSpec {
    std::string_view name;
    Mode mode;
    std::string_view format;
    std::string_view summary;

    constexpr size_t count(std::string_view mark) const {
        size_t found = 0;
        for (size_t at = format.find(mark); at != std::string_view::npos; at = format.find(mark, at + 1))
            ++found;
        return found;
    }
    constexpr size_t text_fields() const { return count(":s}"); }
    constexpr size_t number_fields() const { return count("{") - text_fields(); }
};

inline constexpr std::array event_table{
#define NFSRDMA_SPEC(name, mode, format, summary) EventSpec{#name, Mode::mode, format, summary},
    NFSRDMA_EVENTS(NFSRDMA_SPEC)
#undef NFSRDMA_SPEC
};

} // namespace nfsrdma::trace
