mount.nfsrdma-fuse(8)

# NAME

mount.nfsrdma-fuse - mount an NFS export over RDMA, through FUSE

# SYNOPSIS

*mount.nfsrdma-fuse* _server_:/_export_ _dir_ [*-sfnv*] [*-N* _namespace_] [*-o* _options_]

*mount -t nfsrdma-fuse* _server_:/_export_ _dir_ [*-o* _options_]

# DESCRIPTION

Connects to an NFS server from userspace and serves the export on _dir_. It
exits 0 only once the mount answers, and leaves a daemon that logs to syslog.
The source may also be an *nfs://* URL. *nfsrdma-options*(5) describes both
forms, and the options.

Mounted by root, it serves every user, each under their own identity. Any other
user mounts through *fusermount3*(1), for themselves.

# ENDING

Unmount with *umount*(8) or *fusermount3 -u*, or send the daemon SIGTERM, SIGINT
or SIGHUP. After a signal it unmounts only if nothing uses the mount. A busy one
stays in place and fails with ENOTCONN, so that no job goes on in the folder
beneath it; unmount it when its users have gone.

The daemon then writes what it holds, and exits. Under *hard* it waits for that
as long as it takes. After a second SIGTERM or SIGINT it gives up once the server
has made no progress for a second. With nothing to write, or under *soft*, it
does so after 4 seconds following a signal, or 30 following an unmount. It logs
why it ended, and how much was left unwritten.

Its child *nfsrdma-guard* cuts the kernel's connection if the daemon is killed,
which frees the programs that wait for it. That takes root, or a mounted
_/sys/fs/fuse/connections_. If both are killed at once, *umount -f* does the same.

# FLAGS

*-o* _options_
	Options, between commas. It may be repeated.

*-r*, *-w*
	The same as *-o ro* and *-o rw*.

*-s*
	Warn of unknown options instead of failing.

*-f*
	Do everything but mount. To stay in the foreground, use *-o foreground*.

*-v*
	Print the version, transport, provider and sizes that were negotiated. They
	are also printed whenever the provider was chosen automatically.

*-N* _namespace_
	Mount in this mount namespace, named by a pid or a file.

*-n*, *-t* _type_
	Accepted from *mount*(8), with no effect.

*-h*, *-V*
	Print the usage, or the version.

# FSTAB

```
server:/export  /mnt/data  nfsrdma-fuse  hard,_netdev,nofail  0 0
```

systemd needs *\_netdev* to know that this is a network file system. The daemon
inherits the RLIMIT_MEMLOCK of whatever starts it.

The type *fuse.nfsrdma-fuse* works too. Its helper appends *dev,suid* to the
options unasked, so under the name *nfsrdma-fuse* those two are ignored at the
end of the list.

# FILES

_/var/tmp/nfsrdma-locks-v1.\*_
	The NFSv3 locks that each client holds, so that they can be freed after it dies.

# EXIT STATUS

0 on success, 1 for a wrong argument or option, 2 for a system error, and 32 if
the mount failed. In the foreground, 32 also means that written data was lost as
the mount ended.

# SEE ALSO

*nfsrdma-options*(5), *nfsrdma-stat*(1), *nfs*(5), *mount*(8)
