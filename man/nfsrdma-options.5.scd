nfsrdma-options(5)

# NAME

nfsrdma-options - sources and options for mount.nfsrdma-fuse and libnfsrdma

# SOURCES

_server_:/_export_/_path_++
\[_ipv6_]:/_export_/_path_++
*nfs://*_server_[:_port_]/_export_/_path_[?_option_=_value_&...]

A URL is percent-encoded, and *,* or *;* may stand for *&*. Options given beside it
override its own. In the other forms a final blank belongs to the path. Enclosing
quotes, a line end and padding on both sides are dropped.

# OPTIONS

Options are separated by commas or line ends. Case, spaces and empty items do not
matter, and the last of a repeated option wins. A size may end in *K*, *M* or *G*,
also written as in *KB* or *KiB*, all in powers of 1024. A switch such as *crc* is
turned off by *nocrc* or *crc=0*. For *0* it also takes *no*, *off* and *false*, and
for *1* *yes*, *on* and *true*.

## Transport

*proto=rdma*|*rdma6*|*tcp*|*tcp6*, *rdma*, *tcp*
	The default is *rdma*, which never falls back to TCP. Only a data server of
	pNFS may be reached over TCP instead, which is logged; *nopnfs* prevents that.

*port=*_n_, *nfsport=*_n_
	20049 for RDMA and 2049 for TCP by default. The second name is libnfs's.

*provider=auto*|*verbs*|*iwarp*
	*verbs* uses an InfiniBand, RoCE or iWARP device. *iwarp* speaks iWARP over
	a plain socket and needs no device, but cannot reach a RoCE or InfiniBand
	server. *auto*, the default, takes *verbs* if a device reaches the server.

*crc*
	Ask for CRC32c on software iWARP. On by default.

*remoteinv*
	Let the server invalidate keys, where the device allows it. On by default.

*windows*, *nowindows*
	Use a device's memory windows for keys, if a trial shows that they work. On
	by default. Without them, each call registers its memory.

*tos=*_n_
	The type of service, from 0 to 255, of the NFS connections: four times the
	DSCP, plus the ECN bits. A RoCE fabric chooses its lossless class by it. By
	default it is the system's.

*credits=*_n_, *keys=*_n_
	The most calls in flight to ask for (128), and the most keys (256).

*inline=*_size_
	The largest message to offer to send or receive without chunks. The default
	is 4K, and 5K on a device without windows, where a page can then go inline.

*busypoll=*_microseconds_
	Poll this long before sleeping: for a reply with *provider=verbs*, and on a
	mount for the next request. Polling stops by itself while the waits are
	longer. 0 never polls. The default is as long as 200 polls take on this
	machine, from 100 to 5000.

*coalesce=*_microseconds_
	With *proto=tcp* and many calls in flight, let a reply wait up to this
	long (500), so that several are read together. That saves CPU, and stops
	by itself when it would hold back over a third of the calls. 0 reads
	each reply at once.

*threads=*_n_|*auto*
	How many threads move data, up to 16. Each has the connections that
	*nconnect* asks for, up to 32 in all, and an equal share of RLIMIT_MEMLOCK.
	They share out READs and WRITEs of 64K and more, a mount's copying to and
	from the kernel, and the blocking *nfsrdma_pread*() calls of a program's
	threads. Everything else stays on the first, as does a file for as long as
	the client holds a lock on it, and any file that may have a layout of pNFS.

	With *auto*, the default, there are four under TLS, or if *sec* begins
	with *krb5i* or *krb5p*, and otherwise one. A mount has at least one for
	each 32 Gb/s of the interfaces that lead to the server, up to 8. There are
	never more than cores, and over RDMA at most one for each 64M of
	RLIMIT_MEMLOCK. They connect only once calls overlap.

*resvport*
	Insist on a source port below 1024 for TCP and MOUNT, or with *noresvport*
	never use one. By default one is used if the process may bind it.

## Paths

*nconnect=*_n_
	How many connections to make, up to 32. By default, one for each address in
	the longer of the next two lists.

*remoteports=*_list_|*dns*, *localports=*_list_
	The server's addresses, in place of the source's, and this host's. A list is
	addresses and ranges _A_-_B_, joined by *~*. *dns* means every address that
	the server's name has. Connection _n_ joins the _n_-th of each list, and a
	list that is too short repeats. With fewer connections than addresses, the
	lists start at a random place. All addresses must lead to one server.

*policy=inflight*|*roundrobin*|*latency*
	A call takes the path with the fewest calls in flight (the default), the
	next in turn, or the one whose probes return soonest.

*writefailover*
	Let an NFSv3 WRITE that may have run go to a path from another address, after
	a second. Its first copy can then land after a later write to the same
	bytes, so use it only where files are not overwritten. By default such a
	WRITE waits for its own address. The same goes for NFS 4.0. Later versions
	fail over with no such risk.

*max_reconnect_attempts=*_n_
	Close a path after this many failures in a row. -1, the default, means
	never. A call that is left with no path fails with EIO, even under *hard*.

## Protocol

*vers=3*|*4*|*4.0*|*4.1*|*4.2*, *nfsvers=*, *version=*, *v3*, *v4*, *v4.0*, *v4.1*, *v4.2*, *minorversion=0*|*1*|*2*
	By default 4.2, 4.1, 4.0 and 3 are tried in turn, and *vers=4* tries the first
	three. Version 3 is also tried, with a warning, for a path that version 4
	refuses. *version* is libnfs's name for *vers*.

*backchannel*
	Let a server of NFS 4.1 or 4.2 call back. On by default. Without it there are no
	delegations or layouts, and a blocked lock is polled.

*pnfs*
	Move data straight to and from the data servers, where a server of NFS 4.1 or 4.2
	offers flexible files or files layouts. On by default. A data server that is
	silent for *timeo* has failed.

*domain=*_name_
	The domain of NFSv4's _user_@_domain_ owners. Numeric owners need none. By
	default it is the kernel client's, which *nfsidmap -d* prints: the one in
	/etc/idmapd.conf, or else from DNS. libnfsidmap is asked once in a process,
	on a helper thread, when an owner first has a name. Set the option in a
	program that itself calls libnfsidmap or *gethostbyname*(3), since neither is
	thread-safe.

*acl*, *noacl*
	Use version 3's NFSACL protocol, if the server has it. On by default. With
	*noacl*, POSIX ACLs cannot be read or set, and the umask applies in every
	folder. The server still enforces them. Version 4 ignores both.

*nlmport=*_n_
	Where version 3's lock manager is. It saves asking rpcbind.

*mountport=*_n_, *mounthost=*_name_, *mountproto=tcp*|*tcp6*|*udp*|*udp6*
	Where version 3's MOUNT service is. A port saves asking rpcbind. The 6 makes
	no difference.

*rsize=*_size_, *wsize=*_size_
	The largest READ and WRITE: 1M, or less if the server says so. A server
	that sends no RDMA private data gets READs of at most 512K.

*sec=sys*|*krb5*|*krb5i*|*krb5p*|*none*|*null*
	The security flavour, or several between colons. By default it is negotiated
	among all of them. *null* is *none*. See kerberos.md in the package's documentation.

*keytab=*_file_, *ccache=*_name_, *principal=*_name_
	Where this process gets its own Kerberos ticket, and as whom. Without *sec*,
	each implies *sec=krb5p:krb5i:krb5*.

*spn=*_name_
	The server's Kerberos principal, if it is not *nfs/*_host_.

*xprtsec=none*|*tls*|*mtls*
	Encrypt every connection to the NFS service with TLS 1.3, and verify the
	server's certificate. *mtls* also presents this host's. Either implies
	*proto=tcp*, and is refused with *proto=rdma*.

*tls_ca=*_path_
	The certificates to trust, in place of the system's: a PEM file, or a folder
	that *openssl rehash* has prepared.

*tls_cert=*_file_, *tls_key=*_file_
	For *mtls*: this host's certificate, with its chain, and its private key, in
	PEM. Without *tls_key*, the key is in the certificate's file.

*tls_name=*_name_
	The name that the server's certificate must bear, if not the source's host.

*uid=*_n_, *gid=*_n_
	Make every call under this identity. Without *sec*, either implies *sec=sys*.
	Under Kerberos they can only be the process's own.

## Outages

*hard*, *soft*, *softerr*
	*hard*, the default, waits for the server for as long as it takes. *soft*
	fails a call with EIO, and *softerr* with ETIMEDOUT, once it has timed out
	more than *retrans* times. Those two can lose written data, and report it.

*timeo=*_tenths_, *retrans=*_n_
	A call unanswered for *timeo* tenths of a second (600) is sent again on a
	new connection. Each timeout adds *timeo* to the next, up to 600 seconds.
	*retrans* is 2 by default.

## Writing

*ro*, *rw*, *sync*, *async*
	With *sync*, every write waits until it is stable.

*gather*
	Let a write complete before the server has it, so that small ones leave
	together. A later write, sync or close then reports a failure, and a program
	that is killed loses what the library holds. On by default for a mount, and
	off for the library.

*sillyrename*
	Keep an open file that this client removes or replaces, as *.nfs*_XXXX_, until
	it is closed. On by default. Without it such a file may fail with ESTALE, and
	the library saves a LOOKUP in each removal and rename while any file is open.

*maxdirty=*_size_
	The most written data to hold until the server has committed it (64M).

## For mounts only

*acregmin=*, *acregmax=*, *acdirmin=*, *acdirmax=*, *actimeo=*, *ac*, *noac*
	How many seconds attributes are cached, as in *nfs*(5): 3, 60, 30 and 60.

*lookupcache=all*|*positive*|*pos*|*none*
	Which names are cached, for as long as their directory's attributes. *pos* is
	short for *positive*.

*cto*
	Check with the server at each open. On by default.

*rdirplus*, *forcerdirplus*, *rdirplus=force*|*none*
	Fetch attributes with listings (on by default). The kernel gets them for
	the first 1,024 entries, and for the rest once a name in the directory is
	looked up, or always with *forcerdirplus*. A program that examines many names
	of a directory without listing it is answered from a listing too.

*lock*, *nolock*, *local_lock=none*|*flock*|*posix*|*all*
	Locks go to the server, unless *nolock* or *local_lock* keeps them on this
	host.

*suid*, *dev*, *exec*, *symfollow*
	As in *mount*(8). A mount is *nosuid,nodev,exec,symfollow* by default.
	Some versions of *mount*(8) drop a bare *suid* or *dev*: write *suid=1* and *dev=1*.

*context=*, *fscontext=*, *defcontext=*, *rootcontext=*
	SELinux contexts, as in *mount*(8). Put one that has a comma in double quotes.
	The mount fails if the kernel does not take them.

*atime*, *diratime*, *relatime*, *strictatime*, *lazytime*, *dirsync*, *silent*, *loud*
	They reach the kernel, but change nothing, as on its own client. The server
	keeps the times, and makes every change to a directory stable.

*remount*
	Change the flags of a mount. See *mount.nfsrdma-fuse*(8). The library refuses it.

*allow_other*
	Serve all users. On by default when root mounts without *uid* or *gid*.

*auto_unmount*
	Unmount when the daemon ends, or dies and is not replaced, even if the mount
	is busy.

*maxcrashes=*_n_
	Give up at this many crashes of the daemon within a minute, 3 by default.
	With 1 it is never replaced after a crash.

*io_uring*
	Take the kernel's requests through io_uring. The mount fails unless Linux
	is 6.14 or later, _/sys/module/fuse/parameters/enable_uring_ holds Y, the
	daemon may run on every core, and the mount point is not _/dev/fd/N_. Only
	the first thread then copies to and from the kernel, and a write with both
	O_APPEND and O_DIRECT fails with EINVAL. Such a mount cannot be upgraded, and
	ends with its daemon.

*foreground*
	Do not become a daemon, and log to standard error.

*fg*, *bg*, *retry=*_minutes_
	How long to keep trying a server that is not there yet. With *bg* the
	command exits 0 after the first failure and the daemon tries for 10,000
	minutes. Unlike the kernel's client, *fg* tries only once by default.

## Others

*sloppy*
	Turn unknown options into warnings.

*defaults*, *auto*, *noauto*, *user*, *nouser*, *users*, *owner*, *group*, *\_netdev*, *nofail*, *comment*, *x-*_name_
	No effect. They are for *mount*(8).

*user_id*, *group_id*, *default_permissions*, *max_read*, *seclabel*, *idmapped*
	No effect in a remount, where *mount*(8) copies them from the mount table.
	Otherwise they are unknown.

*intr*, *nointr*, *iversion*, *noiversion*, *namlen*, *addr*, *clientaddr*, *mountaddr*, *mountvers*, *sharecache*, *nosharecache*
	No effect. They are for the kernel's client.

*fsc*, *max_connect*, *trunkdiscovery*, *softreval*, *migration*, *write*, *spread_reads*, *spread_writes*, *mand*
	No effect, with a warning.

*nofsc*, *notrunkdiscovery*, *nosoftreval*, *nomigration*, *nomand*
	No effect. These features are always off.

*udp*, *v2*
	Refused.

# SEE ALSO

*mount.nfsrdma-fuse*(8), *nfs*(5)
