nfsrdma-stat(1)

# NAME

nfsrdma-stat - show what nfsrdma clients are doing, and why they are slow

# SYNOPSIS

*nfsrdma-stat*++
*nfsrdma-stat list* [*--counters*]++
*nfsrdma-stat show* [_target_ [_interval_ [_count_]]] [*--json* | *--prometheus*]++
*nfsrdma-stat top* [_target_ [_interval_]]++
*nfsrdma-stat why* [_target_] [*--for* _seconds_] [*--json*]++
*nfsrdma-stat who* [_target_] [*--by* _views_] [*--sort* _order_] [*-n* _rows_] [*--for* _seconds_] [*--json*]++
*nfsrdma-stat audit* [_target_ | *--all*] [*--for* _seconds_]++
*nfsrdma-stat inject* [_target_] [*--path* _n_] [*--for* _seconds_]++
*nfsrdma-stat events* [_target_] [*-e* _glob_]... [*--xid* _xid_] [*--for* _seconds_] [*--json*]++
*nfsrdma-stat dump* [_target_] [*-e* _glob_]... [*--xid* _xid_] [*--json*]++
*nfsrdma-stat enable*|*disable* [_target_] _glob_++
*nfsrdma-stat record* [_target_] *-o* _file_ [*-e* _glob_]... [*--for* _seconds_]++
*nfsrdma-stat export* [_target_] [*-e* _glob_]... [*--for* _seconds_]

# DESCRIPTION

Every mount, and every program that uses libnfsrdma, keeps counters and a ring
of events in shared memory. *nfsrdma-stat* reads them without a restart and
without waiting for the mount, so it works while a server is dead. A user sees
their own clients and root sees all, so a mount that root made takes root.

With no command it lists the live clients, and then those that crashed. _target_
is any path inside a mount, a pid, or an id from that list, which tells apart the
clients of one process. It may be left out when there is only one client, unless
an _interval_ follows. For *why*, *who*, *audit*, *events*, *dump* and *export*
it may also be a recording. They wait up to three seconds to learn whether a file
inside a mount is one.

# COMMANDS

*list*
	Describe the events and their fields, or with *--counters* the counters.

*show*
	Print rates and latencies for each procedure, and the state, credits,
	buffers, keys, chunks and memory of each path. With no _interval_ the report
	covers the client's whole life. Otherwise one follows each _interval_
	seconds and covers only those, until _count_, a signal or the client's end.

*top*
	Show the same in the terminal, with sparklines, every second or _interval_.
	*q* quits.

*why*
	Watch calls and requests for five seconds, split their time among its
	causes, name the largest and say what to change. If calls are stuck, as in
	an outage, say how many wait, for what and for how long.

*who*
	Watch a mount for five seconds, and rank its processes, users and files. TIME
	is the sum of their requests' latencies, without waits for locks. Paths start
	at the mount's root, and a request for a name counts for its directory.

*audit*
	Check that each RDMA call freed its buffers and invalidated its keys before
	it completed, and name those that did not. A recording needs all its events
	for this. *--all* follows every client until a signal, and looks for new
	ones 25 times a second.

*inject*
	Make the client drop every connection, or that of one *--path*, to try its
	recovery. It does so at its next call or reply. The command waits a second
	for that, and prints *taken* or *pending*.

*events*
	Switch events on and print them as they happen. They go off again when it
	exits or is killed.

*dump*
	Print what the ring holds, also for a client that has crashed.

*enable*, *disable*
	Keep events on with no reader, for a later *dump*, or stop that.

*record*
	Save events to a new file, which only its owner can read.

*export*
	Print trace-event JSON for Perfetto, with a span for each call and its keys'
	lifetimes beneath it. The keys of a call that had not ended are instants.

# FLAGS

*-e*, *--event* _glob_
	Take only these events; commas join globs. The prefix *xprtrdma\_* may be left out.

*--xid* _xid_
	Show only one call.

*--for* _seconds_
	Stop after this long.

*--by* _views_
	Any of *process*, *user* and *file*, joined by commas. The default is all.

*--sort* *time*|*requests*|*bytes*
	What *who* ranks by. The default is *time*.

*-n*, *--rows* _rows_
	Show this many in each view, or with 0 all. The default is 10.

*-o*, *--output* _file_
	Where to record. The file must not exist.

*--json*
	Print one JSON object a line.

*--prometheus*
	Print Prometheus's text format. Totals always cover the client's whole life.
	With no _target_, it covers every client.

*-h*, *--help*, *-V*, *--version*
	Show the help, or the version.

# OUTPUT

Bytes are in powers of 1024. Percentiles come from a histogram, and are right to
within a quarter. A segment is written _length_@_offset_:_handle_. *mr_map* and
*mr_unmap* bracket the life of one call's key.

In *fuse_done* and *nfs_done*, *status* is the outcome, so a LOOKUP of an absent
name has ENOENT. In *rpc_done*, *rpc=OK* says only that a reply came.

A client never waits for a reader: records that were overwritten before they
were read appear as one event named *lost*.

In text and in Prometheus labels, control characters, backslashes and invalid
UTF-8 are written in hexadecimal, as in *\\x1b*. In JSON, invalid UTF-8
becomes U+FFFD.

# JSON

Members may be added. Any other change to the output of *show*, *why* or *who*
raises its *version*, which is 2 for *why* and 1 for the others. Times are in nanoseconds unless their names say
otherwise, and *time_ns* is CLOCK_MONOTONIC.

*show*
	*version*, *client* (the pid), *id*, *source*, *mountpoint*, *transport*,
	*time_ns*, *uptime_ns*, *interval_ns*, *corrupt*, and the arrays
	*procedures* and *paths*.

	The client, each procedure and each path have three objects of the counters
	that *list --counters* describes: *totals* for what happened during
	*interval_ns*, *per_second* for the same as rates, and *levels* for present
	amounts. *corrupt* is true if counters that no client could have written
	were left out.

	A procedure also has *procedure* and *latency_ns*, with *mean*, *p50*, *p90*,
	*p99* and *p999*, or null if it had no calls. A path also has *path*, *state*,
	*peer*, *transport*, *thread*, *auxiliary*, which marks the lock
	manager's, and *data_server*, which marks one of pNFS.

*why*
	*version*, *client*, *calls*, *metadata_calls*, *requests*, *lost*,
	*bottleneck* (a cause, or null for an idle client), *advice* (for people),
	and *nanoseconds* and *shares* by cause: *slots*, *connection*, *credits*,
	*buffers*, *keys*, *registration*, *wire* (for data alone), *copying*,
	*client*, *metadata*, *ticket*, *held*, *fuse*, *queue* and *locks*.
	*sees_queue* is false if *queue* could not be measured.

	*waiting* is null, or tells what had not ended: its *cause*, the numbers of
	*calls* and *requests*, and *longest_ns*, which is null if it is not known.

*who*
	*version*, *client*, *span_ns*, *lost*, *total*, and the arrays *processes*
	(*pid*, *command*, *uid*, *user*), *users* (*uid*, *user*) and *files* (*node*,
	*path*). A name that is not known is null, as is the kernel's *uid*. *total*
	and each row have *requests*, *metadata_requests*, *errors*, *read_bytes*,
	*written_bytes* and *nanoseconds*.

*events*, *dump*
	*event*, *time_ns*, *client*, *path*, *task* and *xid* where a call applies,
	and the event's own fields.

# EVENTS

*list* describes each, and says which are always on. All but the last four
groups have the prefix *xprtrdma\_*. Each is also a USDT probe of the provider
*nfsrdma*, whose arguments are the path, the task, the XID and then the fields.

Chunks
	chunk_read, chunk_write, chunk_reply, decode_seg, marshal, marshal_failed,
	reply, reply_rqst_err, reply_hdr_err, err_vers, err_chunk

Keys
	mr_map, mr_unmap, mr_localinv, mr_remoteinv, mr_recycle, createmrs, nomrs

Failures to register
	frwr_alloc, frwr_dereg, frwr_sgerr, frwr_maperr, dma_maperr

Buffers
	op_allocate, op_allocate_failed, op_free, noreps, leaked_rep

Work requests
	post_send, post_recvs, wc_send, wc_receive, wc_fastreg, wc_li, wc_li_wake,
	qp_event

Connections
	create, op_connect, conn_start, conn_tout, inline_thresh, disconnect,
	reconnect, op_inject_dsc, op_close, op_destroy, remove, reinsert

The backchannel
	cb_setup, cb_call, cb_reply

Devices
	rpcrdma_client_register, rpcrdma_client_unregister, rpcrdma_client_add_one,
	rpcrdma_client_remove_one, rpcrdma_client_wait_on,
	rpcrdma_client_remove_one_done

Paths
	path_state, path_error_recovery, path_close_conns, path_reconnect_work

Calls and operations
	rpc_time, rpc_ticket, rpc_done, nfs_done, nfs_rewrite, fuse_done,
	fuse_caller, fuse_file

Layouts
	pnfs_layoutget, pnfs_layoutreturn, pnfs_recall, pnfs_error, pnfs_fallback

# EXIT STATUS

0 on success, 1 on a failure and 2 for a wrong command line. *audit* exits 1 if
it found an offence, or if records were lost.

# FILES

_/dev/shm/nfsrdma-UID/ID.ring_
	The rings. They reveal remote keys, so only their owner and root can read
	them. The rings of a user's four last crashed mounts, and of their four last
	crashed programs, are kept for a day from when a later client first finds them.

# SEE ALSO

*mount.nfsrdma-fuse*(8), *nfsrdma-options*(5)
