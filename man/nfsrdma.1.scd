nfsrdma(1)

# NAME

nfsrdma - work with files on an NFS server, over RDMA and with no mount

# SYNOPSIS

*nfsrdma* _command_ [*-o* _options_] [_flags_] _operands_

```
nfsrdma doctor nfs://server/export
nfsrdma ls -l server:/export/data
nfsrdma cp -r results server:/export/data/
nfsrdma sync --delete data/ server:/export/data
```

# DESCRIPTION

A _URL_ is *nfs://*_server_/_path_ or _server_:/_path_, and may name a file or a
folder at any depth. In the first form, write *%*, *?* and a final blank as
*%25*, *%3F* and *%20*. The second form takes the path as it is.

*-o*, *--options* takes the options of *nfsrdma-options*(5), and may be repeated.
It overrides *NFSRDMA_OPTIONS* in the environment, and both override a URL's own.
A mount and the library do not read that variable. *-h* shows the help, of a
command too, and *-V* the version.

A symbolic link that an operand names is followed on the server: an absolute
target is a path of the server's, not of this host's. One that leads above the
server's root is an error.

A command that fails on one file says so and goes on with the others. While the
server is away it says so and waits, unless the options say *soft*. SIGINT,
SIGTERM and SIGHUP end it within a few seconds, even then.

On a terminal, control characters, backslashes and invalid UTF-8 in names are
shown as *\\x*_NN_. Elsewhere names are printed as they are.

# COMMANDS

## ls [-1laRdhn] URL...

Lists folders, a name on each line, in the order of their bytes.

*-l*, *--long*
	Show mode, links, owner, group, size and time.

*-a*, *-A*, *--all*
	Show names that start with a dot, but not *.* and *..*.

*-R*, *--recursive*
	List the folders inside too. Links are not followed.

*-d*, *--directory*
	Show a folder itself.

*-h*, *--human-readable*
	Show sizes in powers of 1024, such as 1.5M.

*-n*, *--numeric-uid-gid*
	As *-l*, with numbers in place of this host's names for the owners.

*-1*
	No effect: there is always one name on each line.

*--json*
	Print the members of *stat* for each entry.

## stat [-L] URL...

Shows attributes.

*-L*, *--dereference*
	Follow a link.

*--json*
	_path_ on the server, _name_, _type_, _mode_ as a string of four octal
	digits, _nlink_, _uid_, _gid_, _size_, _bytes_used_, _fileid_, and _atime_,
	_mtime_ and _ctime_ in seconds since 1970, with _atime_nsec_, _mtime_nsec_ and
	_ctime_nsec_. A link adds _target_, and a device _rdev_major_ and
	_rdev_minor_. The types are *file*, *directory*, *symlink*, *character*,
	*block*, *fifo* and *socket*.

## cat URL...

Prints files.

## cp [-rpaLnufTvq] [-j N] SOURCE... TARGET

Copies to a server, from one, or between two URLs, with many files and many
blocks in flight. An operand with a colon before any slash is a URL; write a
local one as *./a:b*. As with *cp*(1), sources go into a _TARGET_ that is a
folder, and _folder_*/.* stands for what it holds. A new file has its source's
mode, less the umask. On NFS 3 and 4.2, a folder's default ACL takes the place of
the umask. Holes of 1 MiB are kept. A source may be a pipe. As the only source, *-*
is standard input, and as _TARGET_ standard output. A terminal shows a progress bar.

*-r*, *-R*, *--recursive*
	Copy folders, and copy links and special files as such.

*-p*, *--preserve*
	Keep modes, ACLs, times and owners. A file that cannot have its owner loses its
	setuid and setgid bits, which for root is also a failure.

*-a*, *--archive*
	As *-rp*, and keep hard links and the xattrs of the *user* namespace. A target
	that takes no xattrs, as before NFS 4.2, is a failure, but gets the file.

*-L*, *--dereference*
	Under *-r*, copy what links lead to. One that leads back up is a failure.

*-n*, *--no-clobber*
	Leave a file that exists, even one that appears meanwhile. A server needs hard
	links for that.

*-u*, *--update*
	Replace only a file that was modified before its source.

*-f*, *--force*
	Replace a file that may not be written. If it is another user's or has other
	links, the new file has no ACL, and its group no more rights than others.

*-T*, *--no-target-directory*
	Copy onto _TARGET_, even if it is a folder.

*-j*, *--jobs* _n_
	How many operations to keep in flight (16), each with up to 1 MiB.

*-v*, *--verbose*
	Print each source and target, and a summary at the end or after a signal.

*-q*, *--quiet*
	Show no progress bar and no summary.

*--json*
	Print that summary: how many _files_ (links and special files too),
	_directories_ and _bytes_ were copied, how many files were _skipped_, the number of
	_errors_, _seconds_, and whether it was _interrupted_. With *-v*, each step comes
	before it: an _action_, a _source_ and a _target_.

A new file is written as *.nfsrdma-*_XXXX_*.tmp* in its folder, synced, and then
renamed, so its name never holds a part of it. After a failure or a signal the
temporary file is removed, or named on standard error if the server does not
answer. Only SIGKILL or a crash leaves one unannounced.

A file that is replaced keeps its owner, mode, ACL, xattrs and other hard links.
If a new file can be given all of those, it is renamed over the old one, so the
name holds the old file or the whole new one. Otherwise the file is written in
place, as *cp*(1) does, and a failure or a signal leaves it incomplete. That is
so for:

- a file with other links, setuid or setgid, or an owner that cannot be given;
- a file in a folder that may not be written;
- a file on a server, unless that shows ACLs and xattrs through NFS 4.2, and the
  ACL is the one that a new file would have.

Under *-p*, a target loses its own ACL. It gets its source's if both ends have
NFSv4 ACLs, or both have POSIX ACLs, as NFS 3 and local disks do. Otherwise it
gets a mode under which nobody gains a right: the group has what *group::* and
the mask both allow, and the group and the others lose what a named entry
withheld. On NFS 4, Linux's server cannot take a default ACL off a folder, so
that is replaced by the folder's mode, less the umask.

Some servers show no ACL, nor does NFS 3 with *noacl*. There, under *-p*:

- A source's mode is taken as *ls*(1) shows it, so the mask of an ACL becomes
  the rights of the group.
- A file that is to have rights for its group is replaced by a new one, which
  sheds its ACL and any xattrs that cannot be seen.
- An ACL stays on a folder, on a file that has to be written in place for its
  links, owner or folder, and where a folder hands one down.

It differs from *cp*(1) in these ways:

- Replacing a file by a rename needs room for both. It does not keep xattrs that
  are hidden from the caller, such as *trusted.\**.
- A link inside _TARGET_ is replaced, never followed, so nothing that a server
  sends can lead outside. Only a link that _TARGET_ itself names is followed.
- A device or FIFO is not written to: use *cat*.
- Nothing is copied onto or into itself, by whatever names. Two files count as
  one if they are one name in one folder, or have the same inode number and
  change time, as those of a block-level replica also do.
- A mount can hide that two files are one. So if either is on a mount, or their
  inode numbers are equal, a file that is written in place is not emptied first.
  It is cut to length at the end, and a failure leaves old bytes after the new.

## mv [-nTvq] [-j N] SOURCE... TARGET

Renames, within a server's file system. Otherwise it copies as *cp -a* does, but
always to a new file. It removes a source only once all of its copy is stable, and
keeps any file that has changed or appeared meanwhile. It empties none of the roots
that *rm* refuses.

*--no-clobber*, *--no-target-directory*, *--verbose*, *--quiet*, *--jobs*, *--json*
	As for *cp*, with the same letters. *-f* and *--force* have no effect.

## sync [-cnvq] [--delete] [RULES] [-j N] SOURCE TARGET

Makes _TARGET_ as _SOURCE_ is, and sends only the files that differ in size or time.
One of the two must be a URL. As for *rsync*(1), _folder_*/* stands for what it holds,
and _folder_ goes into _TARGET_. It keeps what *cp -rp* does, but no hard links or
xattrs. It does not notice a change to an ACL alone. It ends with a summary, also
after a signal.

*-c*, *--checksum*
	Compare the contents of files of one size, by reading both.

*--delete*
	At the end, remove what only _TARGET_ has. After any failure it removes nothing.
	It leaves what is excluded, and a mount point that only _TARGET_ has.

*-n*, *--dry-run*
	Print the steps, and change nothing.

*--exclude*, *--include* _pattern_++
*--exclude-from*, *--include-from* _file_
	As for *rsync*(1). The first rule that matches a path decides, and an excluded
	folder is not entered. A slash in front ties a pattern to the top of the
	transfer, and one behind to folders. One star stops at a slash, and two do not.

*--no-owner*
	Keep neither owners nor groups, as where root is squashed.

*-v*, *--verbose*; *-q*, *--quiet*; *-j*, *--jobs* _n_
	As for *cp*. *-a*, *--archive*, *-r* and *--recursive* have no effect.

*--json*
	As for *cp*. The summary adds how many were _updated_ in their attributes or
	_deleted_, and the _bytes_resumed_ that an earlier run had sent. A step has an
	_action_ (*copy*, *mkdir*, *update* or *delete*) and a _target_.

Each file is written aside and then renamed, so a name holds the old file or one
whole version of the new. A source that changes meanwhile is read again, three times
at most. A change that leaves its size and times as they were cannot be seen.

A file of over 8 MiB is written as *.nfsrdma-*_NAME_*-*_VERSION_*-*_RANDOM_*-*_BYTES_*.part1*, and
renamed as it grows. The next run goes on from _BYTES_ if the source has not
changed. It removes what else a killed run has left for the names that it syncs.

## du [-ashbc] [-d N] [-j N] URL...

Shows the space that each folder takes, in KiB, after those inside it and otherwise
in no fixed order. It follows no link, and counts a file with several names once.

*-s*, *--summarize*; *-d*, *--max-depth* _n_; *-a*, *--all*; *-c*, *--total*
	Show only each operand; nothing deeper than _n_; files too; the sum of all.

*-h*, *--human-readable*; *--apparent-size*; *-b*, *--bytes*
	Show sizes such as 1.5M; count the files' sizes instead; the same, in bytes.

*-j*, *--jobs* _n_
	How many folders to list at a time (16).

*--json*
	_path_, _bytes_, and the number of _files_ of any type.

## find URL... [TESTS] [-j N]

Prints each file that passes every test, as _server_:/_path_. A folder comes before
what it holds, and there is no other order. It follows no link, and has no operators
and no actions. Its long flags may have one dash, as in *-name*.

*--name*, *--iname*, *--path*, *--type*, *--size*, *--mtime*, *--mmin*, *--uid*, *--gid*, *--empty*
	The tests, as for *find*(1). The path is the one on the server.

*--mindepth* _n_, *--maxdepth* _n_, *--print*, *--print0*
	As for *find*(1) too.

*-j*, *--jobs* _n_
	How many folders to list at a time (16).

*--json*
	The members of *stat*.

## rm [-rf] [-j N] URL...

Removes files. It never follows a link that it is given or finds. It refuses the
root of an export or of a file system, also on the way down, and a folder whose
parent may not be written.

*-r*, *-R*, *--recursive*
	Remove folders and all that they hold. It first asks the MOUNT service for
	the exports, and waits up to 20 seconds if a firewall drops that.

*-f*, *--force*
	Ignore what does not exist.

*-j*, *--jobs* _n_
	How many operations to keep in flight (16).

## mkdir [-p] [-m MODE] URL...

Makes folders.

*-p*, *--parents*
	Make the missing folders above too, and accept one that exists.

*-m*, *--mode* _octal_
	The mode, in place of 777 less the umask. A default ACL limits either, and on
	NFS 3 and 4.2 takes the place of the umask.

## df [-h] URL...

Shows space, in KiB.

*-h*, *--human-readable*
	Show sizes in powers of 1024, such as 1.5M.

*--json*
	_path_, _total_bytes_, _free_bytes_, _available_bytes_, _total_files_,
	_free_files_ and _available_files_.

## exports SERVER

Lists the exports of a host or of a URL's server, and who may mount each. A
server with no MOUNT service has the one export */*.

*--json*
	_path_, and the array _clients_, which is empty if the server names none.

## bench [FLAGS] URL

Fills a scratch file in the folder, measures writes and then reads on it, and
removes it. It names the version, transport and provider that it measured. It
uses registered buffers, so each write waits until it is stable. Reads come from
the server's cache, unless the file is larger than that.

*--read*, *--write*
	Measure only that.

*--random*
	Take the blocks in random order.

*-b*, *--block-size* _size_
	The bytes in each operation (1M). *K*, *M* and *G* are powers of 1024.

*-d*, *--depth* _n_
	The operations in flight (8).

*-t*, *--seconds* _n_
	How long each measurement lasts (5).

*-s*, *--size* _size_
	The size of the scratch file (256M).

*--json*
	For each measurement: _operation_ (*write* or *read*), _pattern_
	(*sequential* or *random*), _vers_, _proto_, _provider_, _block_size_,
	_depth_, _size_, _seconds_, _operations_, _bytes_per_second_, _iops_, the
	latencies _p50_us_, _p99_us_, _p999_us_ and _max_us_, and _cpu_percent_.
	Percentiles are up to 0.8% high. The CPU is this process's, where one
	whole core is 100.

## doctor URL|DIR

Mounts the URL and reports on each step, up to the first that failed, with a
remedy. It changes nothing.

An operand with a slash before any colon is a mount point, or a path below one.
The mount's own source and options are then used, and not *NFSRDMA_OPTIONS*.
Write *./data* for a folder, since *data* is a server.

[[ *tracing*
:< only if something keeps *nfsrdma-stat*(1) from seeing a client
|  *device*
:  RDMA devices, their ports, and access to /dev/infiniband
|  *route*
:  the server's address, and the interface and port that lead there
|  *memlock*
:  RLIMIT_MEMLOCK, if a device is used
|  *listener*
:  whether NFS answers; if not over RDMA, whether TCP port 2049 does
|  *security*
:  the flavour and TLS, or what is wrong with a ticket or a certificate
|  *versions*
:  the NFS version that was agreed, or one that would be
|  *export*
:  the path, access to it, and all that was negotiated
|  *mount*
:  for a mount point, its state, as *mounts* shows it

A step is *ok*, *failed* or a *note*: it works, but could work better. Having no
device is a note if software iWARP reaches the server.

*--json*
	For each step: _check_, _status_, and _detail_ and _remedy_, whose words may
	change. An *export* that is *ok* adds _vers_, _proto_, _provider_, _rsize_
	and _wsize_. *security* adds _sec_ and _xprtsec_, and *mount* adds _state_.

## selftest URL

Tries this host's adapter and the server, in a scratch folder that it makes in
_URL_ and removes. It takes about a minute, and under 20 MiB there. Every byte
that it reads is compared with what it wrote. It runs *nfsrdma-stat*(1), which
must be installed beside it.

[[ *client*, *adapter*, *server*
:< what was tested: versions, device, driver, firmware, and what was negotiated
|  *sizes*
:  transfers around each power of two, inline threshold and limit
|  *names*
:  a long link and a long listing
|  *chunks*
:  that those took Read, Write and Reply chunks
|  *locks*
:  shared and exclusive ranges; on NFS 3 this needs a lock manager
|  *reconnect*
:  six threads' I/O and a lock, through three forced disconnects
|  *audit*
:  that every key was invalid before its call ended
|  *tidying*, *verdict*
:  that nothing is left, and that no step failed

*-t*, *--seconds* _n_
	How long *reconnect* lasts (45).

*--json*
	As for *doctor*, to attach to a report. *client* adds _version_, _kernel_ and
	_machine_. *adapter* adds _device_, _driver_, _model_ and _firmware_. *server*
	adds _host_, _vers_, _proto_ and _provider_.

## mounts [DIR...]

Lists the mounts of *mount.nfsrdma-fuse*(8), or the one that holds each _DIR_. Each
has its source, state, flags, negotiated options, and paths to the server. It
makes each daemon call its server once, and waits a few seconds at most. The
exit status does not depend on the states:

[[ *ok*
:< the daemon and the server answer
|  *server-away*
:  the server has answered nothing for 3 seconds
|  *restarting*
:  a new daemon is taking over, and may be waiting for the server
|  *stopped*
:  a signal has stopped the daemon
|  *unresponsive*
:  the daemon has not answered for 5 seconds
|  *dead*
:  the daemon has ended, and the mount fails with ENOTCONN
|  *unknown*
:  the daemon has another /dev/shm, or serves only another user

*--json*
	_mountpoint_, _source_, _state_, _detail_, the daemon's _pid_ or 0, and the
	arrays _flags_ and _paths_. The words of _detail_ and _paths_ may change.
	Where the daemon's record is found, also the arrays _addresses_ and _options_,
	_recovery_ (*hard*, *soft* or *softerr*), and these options by themselves:
	_vers_, _proto_, _provider_, _sec_, _lookupcache_, _local_lock_, _port_,
	_nconnect_, _threads_, _rsize_, _wsize_, _timeo_, _retrans_, _acregmin_,
	_acregmax_, _acdirmin_ and _acdirmax_.

## upgrade DIR...

Hands the mount that holds each _DIR_ to the *mount.nfsrdma-fuse*(8) that is now
installed, at the path by which the mount was made. Programs only pause: open
files, mappings, working directories and locks stay. It takes root, or the user
who mounted. If the new daemon cannot start, reach the server or read the mount's
state, the old one carries on, and the command fails with the cause.

*--json*
	_mountpoint_, _former_pid_, and the new daemon's _pid_ and _version_.

## run [-o OPTIONS] -- PROGRAM...

Runs an unmodified, dynamically linked libnfs program on nfsrdma's replacement
for libnfs, so that its *nfs://* URLs go over RDMA:

```
nfsrdma run -o vers=4.2 -- qemu-img check nfs://server/export/disk.qcow2
```

# JSON

*--json* prints one object on each line, in ASCII. Later releases may add
members, but remove and change none. Integers may need all 64 bits. _vers_ is a
string, and _provider_ is empty over TCP. Failures go to standard error, as text.

Where the text of a member _name_ is not UTF-8, it has U+FFFD for the bad bytes,
and a member _name_hex_ follows with all its bytes in hexadecimal. So for
_path_hex_, _target_hex_ and the others.

# EXIT STATUS

[[ 0
:< success; for *doctor* and *selftest*, no step failed
|  1
:  something failed, be it only writing the output
|  2
:  a wrong flag, URL or option
|  126, 127
:  *run* cannot run, or cannot find, the program; otherwise the status is the program's

After a signal the command tidies up and dies of that signal, which a shell
reports as 128 plus its number. A closed pipe counts as SIGPIPE.

# SEE ALSO

*nfsrdma-options*(5), *nfsrdma-stat*(1), *mount.nfsrdma-fuse*(8)
