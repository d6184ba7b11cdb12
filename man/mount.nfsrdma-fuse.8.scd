mount.nfsrdma-fuse(8)

# NAME

mount.nfsrdma-fuse - mount an NFS export over RDMA, through FUSE

# SYNOPSIS

*mount.nfsrdma-fuse* _server_:/_export_ _dir_ [*-sfnv*] [*-N* _namespace_] [*-o* _options_]

*mount -t nfsrdma-fuse* _server_:/_export_ _dir_ [*-o* _options_]

*mount -o remount*,_flags_ _dir_

# DESCRIPTION

Connects to an NFS server from userspace and serves the export on _dir_. It
exits 0 only once the mount answers, and leaves a supervisor and a daemon that
log to syslog.
The source may also be an *nfs://* URL. *nfsrdma-options*(5) describes both
forms, and the options.

Mounted by root, it serves every user, each under their own identity. Any other
user mounts through *fusermount3*(1), for themselves. That program ignores *suid*
and *dev*, with a warning. Version 3.14 refuses *nosymfollow* and the SELinux
contexts, and the mount then fails.

*nfsrdma mounts* lists the mounts, with what each has negotiated.

# REMOUNTING

A remount changes *ro*, *rw*, *sync* and the other flags that *mount*(8) has for
every file system. It takes root. It refuses to change any other option, and
names it. An option may be repeated as it was given, or as it was negotiated.

*remount,ro* returns only when all written data is stable. Under *hard* it waits
for the server as long as that takes. It fails, and changes nothing, if:

- a file is open for writing;
- the daemon is stopped or has ended;
- written data was lost, and neither an *fsync*(2) nor a remount has said so.

The flags that are given replace the old ones. *mount*(8) adds those of fstab or
of the mount table, so name them all only when calling this program yourself.
*ro*, *nosuid* and *nodev* stay unless they are turned off. It warns when it lifts
another restriction that the options do not name.

# CONTAINERS

In a user namespace, the namespace's root mounts with no *fusermount3*. It needs
a mount namespace too, and the right to open _/dev/fuse_.

The mount ends with process 1 of its PID namespace. If the supervisor is that
process, it stays in the foreground, and *auto_unmount* cannot follow its kill.

_dir_ may be */dev/fd/*_N_, where a parent has opened _/dev/fuse_ and mounted it:

```
apptainer exec --fusemount \
    'host:mount.nfsrdma-fuse server:/export /data' image.sif ls /data
```

- The daemon never unmounts. When it ends, the mount fails with ENOTCONN. Only
  its own supervisor can start another.
- *-f* means *-o foreground*, as it does for other FUSE programs.
- The daemon enforces *ro* and *sync*. The other flags are the parent's to set.
  If the options ask for a restriction that the mount lacks, it refuses.
- It looks for the mount in its own mount table. If it is not there, it warns of
  each such restriction, and assumes that the mount serves all users.
- Before Linux 6.16 it finds the mount by looking up a random name in each FUSE
  mount that has never answered, and always assumes that it serves all users. A
  mount that is not in its table then has no record, and after the daemon's end
  its callers wait for as long as the parent keeps _/dev/fuse_ open.

# MEMORY PRESSURE

With CAP_SYS_RESOURCE, which root has outside a container, the daemon and its
supervisor set their _oom_score_adj_ to -1000, so the OOM killer spares them. Without
it they lower a positive score to 0 if they may. *fusermount3* gets the old score.

With that capability, every thread is also an I/O flusher (PR_SET_IO_FLUSHER in
*prctl*(2)). Memory reclaim on its behalf then never waits for a file system.

Without it, ordinary use still cannot deadlock. Reclaim never waits for FUSE to
write a page, and forgets an inode with no reply. But it may wait for another
file system whose disk is a loop device on the mount, or for swap there, and
these wait for the daemon. Use such a device only if the daemon has the
capability. Never swap to the mount: the daemon's own memory is not locked.

# UPGRADES AND CRASHES

The process that was started becomes the supervisor, *nfsrdma-guard*. Its child is
the daemon, which it replaces for *nfsrdma upgrade* and after a crash. Open files,
mappings and locks stay. An upgrade fails no call. A mount with *io_uring* can
change its daemon in neither way.

After a crash, a file with data that was not committed fails its writers' next
write, *fsync*(2) and close with EIO, and the log names it. A change that was in
progress fails with EIO, and before Linux 6.9 so does every request in progress.

At the third crash within a minute, the supervisor gives up and cuts the kernel's
connection, which frees the programs that wait. That takes root, or a mounted
_/sys/fs/fuse/connections_; on newer kernels a user namespace's root will do. It
also carries out *auto_unmount*. If both are killed at once, *umount -f* frees them.

If the supervisor alone is killed, a mount in the foreground ends as after
SIGTERM, and any other works on without it.

# ENDING

Unmount with *umount*(8) or *fusermount3 -u*, or send the supervisor or the daemon
SIGTERM, SIGINT or SIGHUP. After a signal it unmounts only if nothing uses the mount. A busy one
stays in place and fails with ENOTCONN, so that no job goes on in the folder
beneath it; unmount it when its users have gone.

The daemon then writes what it holds, and exits. Under *hard* it waits for that
as long as it takes. After a second SIGTERM or SIGINT to the same process it gives up once the server
has made no progress for a second. With nothing to write, or under *soft*, it
does so after 4 seconds following a signal, or 30 following an unmount. It logs
why it ended, and how much was left unwritten.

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

_/dev/shm/nfsrdma-mount.\*_
	For each mount, a record of its options and a socket to its daemon. A remount,
	*nfsrdma mounts* and *nfsrdma upgrade* need to see the same _/dev/shm_ as the daemon.

# EXIT STATUS

0 on success, 1 for a wrong argument or option, 2 for a system error, and 32 if
the mount or remount failed. In the foreground, 32 also means that written data was lost as
the mount ended, or that the daemon crashed and was not replaced.

# SEE ALSO

*nfsrdma*(1), *nfsrdma-options*(5), *nfsrdma-stat*(1), *nfs*(5), *mount*(8)
