libnfsrdma(3)

# NAME

libnfsrdma - an NFS client over RDMA, as a C and C++ library

# SYNOPSIS

*#include <nfsrdma/nfsrdma.h>*++
*#include <nfsrdma/nfsrdma.hpp>*

*cc* _program.c_ *$(pkg-config --cflags --libs nfsrdma)*

# DESCRIPTION

The library speaks NFS 3 and 4.0 to 4.2 over RDMA or TCP from inside the process.
The C header needs C99, and the C++ header C++20. Constants such as *O_RDWR*,
*F_WRLCK* and *UTIME_NOW* are the system's, so include their headers too. These
rules hold throughout:

- A function that can fail returns a negative errno. On success it returns 0,
  unless its description says otherwise. The variable _errno_ tells nothing.
- Any thread may call any function. A forked child cannot use its parent's
  clients, and makes its own.
- Paths start at the folder that was mounted, with or without a leading slash,
  and cannot leave it. At the top, *..* is that folder. A symbolic link's
  absolute target is a path of the server's. A path that follows a link and then
  leads out of the mounted folder gives *-EXDEV*.
- A NULL handle gives *-EINVAL*, also to the functions that close and free.
- Memory that is passed to a function is the library's until the function
  returns. From then on the server cannot touch it.
- Members named _reserved_ must be zero.
- The library takes no signal. At *exit*(3) it closes the files that are left
  open, and prints a line only if that may have lost data.

Below, _client_ is an *nfsrdma_client \**, _file_ an *nfsrdma_file \** and _dir_
an *nfsrdma_dir \**. Paths and names are *const char \**. Offsets and lengths
are *uint64_t*, the sizes of buffers *size_t*, and modes and ids *uint32_t*.

## Clients

int *nfsrdma_connect*(const char \*url, const char \*options, nfsrdma_client \*\*client)++
int *nfsrdma_create*(const char \*url, const char \*options, nfsrdma_client \*\*client)++
int *nfsrdma_mount*(client, path)
	*nfsrdma_connect*() is the other two in one, and leaves no client if either
	fails. _url_ is *nfs://*_server_/_export_?_option_=_value_&... or
	_server_:/_export_. _options_ is NULL, or more options between commas: see
	*nfsrdma-options*(5). Creating sends nothing. Mounting takes the URL's path
	if _path_ is NULL, and may be tried again. Until it has succeeded,
	operations on files give *-ENOTCONN*, and after that another mount gives
	*-EISCONN*.

int *nfsrdma_disconnect*(client)
	Waits for operations in progress and runs their callbacks. Then it closes
	and frees every file, directory and buffer of the client, and the client
	itself. It fails if written data was lost. It waits for unwritten data as a
	close does, and otherwise gives up on a server that makes no progress for
	5 s. It also gives up at the thread's deadline, unless that has passed
	already. What is in progress then fails with *-ESHUTDOWN*. No other thread
	may be using the client. In a callback it gives *-EDEADLK* and frees nothing.

void *nfsrdma_end_all*(void)
	Does now what the library does at *exit*(3), for a process that is to end by
	*\_exit*(2). It closes the files of all the process's clients, and leaves nothing
	of them on the server or in _/dev/shm_. It waits as *nfsrdma_disconnect*()
	does. Afterwards every call gives *-ESHUTDOWN*.

const char \**nfsrdma_error*(void)++
const char \**nfsrdma_version*(void)
	One line on this thread's latest failure, valid until the thread's next
	call; and the library's version.

int *nfsrdma_list_exports*(client, struct nfsrdma_export \*\*exports)++
void *nfsrdma_free_exports*(struct nfsrdma_export \*exports)
	Needs no mount. The list is linked by _next_, and is NULL if empty. Each
	has a _path_, and the hosts that may mount it in _clients_, which ends with
	NULL and is empty if the server names none.

int *nfsrdma_describe*(client, char \*text, size)++
int *nfsrdma_setting*(client, name, char \*text, size)
	These write text as *snprintf*(3) does, and return its whole length: what
	was negotiated, for people; or one of *host*, *path*, *port*, *proto*,
	*provider*, *vers*, *sec*, *xprtsec*, *rsize* and *wsize*. Before the mount a
	setting is what was asked for, so *provider* may be *auto*, *vers* a list
	between commas, and *sec* a list between colons, or empty.

int *nfsrdma_counter*(client, name, uint64_t \*value)++
const char \**nfsrdma_counter_name*(size_t index)
	Reads a counter of *nfsrdma-stat*(1), such as *copied_bytes* or
	*READ.calls*. Those of paths, and those of procedures without one in front,
	are sums. The second names those of the client and its paths from index
	0, and returns NULL after the last. An unknown counter or setting gives
	*-ENOENT*.

int *nfsrdma_set_log*(client, void (\*log)(const char \*line, void \*user_data), void \*user_data)
	Asks for what an administrator should hear of, such as an outage. _log_ may
	run on any thread, on one at a time. It must return promptly and must not
	call the library. NULL stops it. To hear of the mount too, set it between
	*nfsrdma_create*() and *nfsrdma_mount*().

## Files

int *nfsrdma_open*(client, path, int flags, mode, nfsrdma_file \*\*file)
	_flags_ is an access mode with any of *O_CREAT*, *O_EXCL*, *O_TRUNC*,
	*O_NOFOLLOW*, *O_SYNC*, *O_DSYNC* and *O_DIRECT*. A file has no position,
	so there is no *O_APPEND*. *O_CLOEXEC*, *O_NOCTTY*, *O_NONBLOCK*,
	*O_NOATIME* and *O_LARGEFILE* have no effect, and other flags give *-EINVAL*.
	A directory gives *-EISDIR*. The process's umask is not applied.

*NFSRDMA_UMASKED*(mode, mask)
	A mode for *nfsrdma_open*(), *nfsrdma_mkdir*() or *nfsrdma_mknod*() that the
	umask _mask_ limits, unless the folder has a default ACL. That exception
	needs NFSv3 with ACLs, or an NFSv4.2 server that takes a umask. A default
	ACL limits a plain mode too. Release 0.1 of the library reads the value as
	_mode_ less _mask_.

int *nfsrdma_close*(file)++
int *nfsrdma_fsync*(file)
	Success means that every write which completed before the call is on the
	server's stable storage. Check both: once a write that had completed is
	lost, they fail until the file is closed. Closing waits for the file's operations, and
	frees it even on failure.

int *nfsrdma_get_handle*(file, void \*handle, size)
	Copies the server's handle for the file, of at most *NFSRDMA_MAX_HANDLE* bytes,
	and returns its length, or *-ERANGE*. Unlike an inode number, a handle is never
	given to another file.

ssize_t *nfsrdma_pread*(file, void \*buffer, size, offset)++
ssize_t *nfsrdma_preadv*(file, const struct iovec \*vectors, int count, offset)
	Return the bytes read, which fall short only at the end of the file. Every
	read asks the server, so read in large pieces.

ssize_t *nfsrdma_pwrite*(file, const void \*buffer, size, offset)++
ssize_t *nfsrdma_pwritev*(file, const struct iovec \*vectors, int count, offset)
	Return the bytes written, which never fall short, once the server has
	answered. A copy is kept until the data is stable. From the memory of
	*nfsrdma_alloc*() or a dma-buf, or under *O_SYNC*, *O_DSYNC* or *O_DIRECT*, a
	write returns once it is stable.
	Under the option *gather* any other returns at once, and a later write, sync
	or close reports its failure.

ssize_t *nfsrdma_pwrite_copy*(file, const void \*buffer, size, offset)
	As *nfsrdma_pwrite*(), but it treats registered memory as ordinary. Its
	twin has made the one copy when it returns, so the buffer is then the
	caller's again. Until that write ends, its copy does not count against
	*maxdirty*.

ssize_t *nfsrdma_read_file*(client, path, void \*buffer, size)++
ssize_t *nfsrdma_read_files*(client, struct nfsrdma_whole_file \*files, size_t count)
	The first reads a whole file and returns its size, or *-EFBIG* if it does
	not fit. The second does so for many side by side: each element has a
	_path_, a _buffer_ and its _size_, is otherwise zero, and receives the
	first's _result_. It returns how many failed, and *nfsrdma_error*() tells of
	the first of those.

ssize_t *nfsrdma_read_ranges*(client, struct nfsrdma_range \*ranges, size_t count)
	As *nfsrdma_read_files*(), but each element also has an _offset_, and its
	_result_ is what *nfsrdma_pread*() would return. Both look up once each folder
	that many paths share, and open no file. On NFSv4 a range of up to *rsize*
	bytes is one round trip, and on NFSv3 two.

int *nfsrdma_lock*(file, int type, offset, length, int flags)++
int *nfsrdma_test_lock*(file, int \*type, uint64_t \*offset, uint64_t \*length)
	A lock belongs to the open file, and ends when that is closed. _type_ is
	*F_RDLCK*, *F_WRLCK* or *F_UNLCK*, and a _length_ of 0 goes to the end. A
	shared lock needs the file open for reading, and an exclusive one for
	writing. A conflict gives *-EAGAIN*, unless _flags_ is *NFSRDMA_LOCK_WAIT*.
	Testing replaces its arguments with a lock that is in the way, or sets
	_type_ to *F_UNLCK*. If the server loses a lock, I/O on the file gives
	*-EIO* until it is closed.

## Work on the server

These need NFSv4.2 and a server that offers them, and otherwise give
*-EOPNOTSUPP*.

int64_t *nfsrdma_copy_range*(nfsrdma_file \*from, from_offset, nfsrdma_file \*to, to_offset, length)++
int *nfsrdma_clone_range*(nfsrdma_file \*from, from_offset, nfsrdma_file \*to, to_offset, length)
	A copy returns its length, which falls short only at the end of _from_, and
	is then stable. A clone shares the blocks, and a _length_ of 0 goes to the
	end.

int64_t *nfsrdma_seek_data*(file, offset)++
int64_t *nfsrdma_seek_hole*(file, offset)
	Return an offset, as *lseek*(2) does for *SEEK_DATA* and *SEEK_HOLE*.

int *nfsrdma_allocate*(file, offset, length)++
int *nfsrdma_deallocate*(file, offset, length)
	Reserve space, extending the file if need be; or punch a hole, keeping the
	size.

## Attributes

A name with an *l* in front does not follow a final symbolic link.

int *nfsrdma_stat*(client, path, struct nfsrdma_attributes \*attributes)++
int *nfsrdma_lstat*(client, path, struct nfsrdma_attributes \*attributes)++
int *nfsrdma_fstat*(file, struct nfsrdma_attributes \*attributes)
	The members are _mode_ (as in _st_mode_), _nlink_, _uid_, _gid_, _size_,
	_bytes_used_, _fsid_, _fileid_, _rdev_major_, _rdev_minor_, _atime_,
	_mtime_ and _ctime_. A time is a *struct nfsrdma_time*, with _seconds_,
	_nanoseconds_ and _reserved_, so make one with an initializer.

int *nfsrdma_statfs*(client, path, struct nfsrdma_space \*space)
	The members are _total_bytes_, _free_bytes_, _available_bytes_,
	_total_files_, _free_files_, _available_files_ and _name_max_.

int *nfsrdma_access*(client, path, int mode)++
int *nfsrdma_chmod*(client, path, mode)++
int *nfsrdma_fchmod*(file, mode)++
int *nfsrdma_truncate*(client, path, length)++
int *nfsrdma_ftruncate*(file, length)
	As the system calls of these names.

int *nfsrdma_chown*(client, path, uid, gid)++
int *nfsrdma_lchown*(client, path, uid, gid)++
int *nfsrdma_fchown*(file, uid, gid)
	An id of *UINT32_MAX* stays as it is.

int *nfsrdma_utimens*(client, path, const struct nfsrdma_time \*times)++
int *nfsrdma_lutimens*(client, path, const struct nfsrdma_time \*times)++
int *nfsrdma_futimens*(file, const struct nfsrdma_time \*times)
	Two times: of access, then of modification. NULL, *UTIME_NOW* and
	*UTIME_OMIT* are as for *utimensat*(2). On NFSv3 a time before 1970 or after
	February 2106 gives *-EOVERFLOW*, where a mount sets the nearest that fits.

ssize_t *nfsrdma_getxattr*(client, path, name, void \*value, size)++
int *nfsrdma_setxattr*(client, path, name, const void \*value, size, int flags)++
int *nfsrdma_removexattr*(client, path, name)++
ssize_t *nfsrdma_listxattr*(client, path, char \*list, size)
	As the system calls of these names. NFSv4.2 has the *user* namespace.

## ACLs

An ACL is an extended attribute, with the name and the format that Linux gives
it. So a value can be passed to or from *getxattr*(2) and *setxattr*(2). A name
that the version or the server lacks gives *-EOPNOTSUPP*.

*system.posix_acl_access*, *system.posix_acl_default*
	NFSv3's, as in *acl*(5), with up to 1024 entries each. The value is the
	version, 2, and then the entries in the order of their tags: see
	_linux/posix_acl_xattr.h_. A file that has only its mode gives *-ENODATA*.
	The option *noacl* turns them off.

*system.nfs4_acl*
	NFSv4's, as in *nfs4_acl*(5). The value is the list of entries in XDR (RFC
	8881, section 6.2.1). It can be replaced, but not removed.

This lets group 4100 write whatever is made in a folder from now on, on NFSv3:

```
#include <endian.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>

#define ENTRY(tag, rights, id) \\
    {htole16(tag), htole16(rights), htole32(id)}

struct {
    struct posix_acl_xattr_header header;
    struct posix_acl_xattr_entry entries[5];
} acl = {{htole32(POSIX_ACL_XATTR_VERSION)},
         {ENTRY(ACL_USER_OBJ, 7, 0), ENTRY(ACL_GROUP_OBJ, 5, 0),
          ENTRY(ACL_GROUP, 7, 4100), ENTRY(ACL_MASK, 7, 0),
          ENTRY(ACL_OTHER, 0, 0)}};

int status = nfsrdma_setxattr(client, "project",
    "system.posix_acl_default", &acl, sizeof acl, 0);
```

## Names and directories

int *nfsrdma_mkdir*(client, path, mode)++
int *nfsrdma_mknod*(client, path, mode, uint32_t rdev_major, uint32_t rdev_minor)++
int *nfsrdma_symlink*(client, target, path)++
int *nfsrdma_link*(client, existing_path, new_path)++
int *nfsrdma_rename*(client, old_path, new_path)++
int *nfsrdma_unlink*(client, path)++
int *nfsrdma_rmdir*(client, path)
	As the system calls of these names. Nodes are devices, FIFOs and sockets.
	A file that loses its last name while this client has it open lives on as
	*.nfs*_XXXX_ until it is closed.

int *nfsrdma_readlink*(client, path, char \*target, size)
	Writes the target as *snprintf*(3) does, and returns its whole length.

int *nfsrdma_realpath*(client, path, char \*resolved, size)
	The same for the path from the mounted folder that has no symbolic link, *.*
	or *..* in it. The file must exist.

int *nfsrdma_opendir*(client, path, nfsrdma_dir \*\*dir)++
int *nfsrdma_readdir*(dir, const struct nfsrdma_dirent \*\*entry)++
int *nfsrdma_closedir*(dir)
	Reading returns 1 with an entry, or 0 at the end, and leaves out *.* and
	*..* itself. The entry lasts until the next call on _dir_, and has a
	_name_, a _fileid_ and _attributes_, which may be NULL. While a read is in
	progress, another read and a close give *-EBUSY*.

## Paths from a directory

Every path is walked anew, which on NFSv3 is a call for each name. From a
directory's handle only the rest of the way is.

int *nfsrdma_finddir*(client, path, nfsrdma_dir \*\*dir)++
int *nfsrdma_finddirat*(dir, path, nfsrdma_dir \*\*found)
	As *nfsrdma_opendir*(), but nothing is read until *nfsrdma_readdir*(), so the
	right to search the directory is enough. Close it with *nfsrdma_closedir*().

int *nfsrdma_openat*(dir, path, int flags, mode, nfsrdma_file \*\*file)++
ssize_t *nfsrdma_read_filesat*(dir, struct nfsrdma_whole_file \*files, size_t count)++
ssize_t *nfsrdma_read_rangesat*(dir, struct nfsrdma_range \*ranges, size_t count)++
int *nfsrdma_accessat*(dir, path, int mode)++
int *nfsrdma_chmodat*(dir, path, mode)++
int *nfsrdma_mkdirat*(dir, path, mode)++
int *nfsrdma_mknodat*(dir, path, mode, uint32_t rdev_major, uint32_t rdev_minor)++
int *nfsrdma_symlinkat*(dir, target, path)++
int *nfsrdma_readlinkat*(dir, path, char \*target, size)++
int *nfsrdma_linkat*(dir, existing_path, nfsrdma_dir \*new_dir, new_path)++
int *nfsrdma_renameat*(dir, old_path, nfsrdma_dir \*new_dir, new_path)
	As the functions without *at*, but a path with no slash in front begins at
	_dir_, wherever that has been moved. If it has been removed they give
	*-ESTALE* or *-ENOENT*. Any number may use one directory at a time, and it may
	be closed once they are submitted. Directories of two clients give *-EXDEV*.

int *nfsrdma_statat*(dir, path, int flags, struct nfsrdma_attributes \*attributes)++
int *nfsrdma_chownat*(dir, path, uid, gid, int flags)++
int *nfsrdma_utimensat*(dir, path, const struct nfsrdma_time \*times, int flags)
	The same. _flags_ is 0 or *AT_SYMLINK_NOFOLLOW*.

int *nfsrdma_unlinkat*(dir, path, int flags)
	The same. With *AT_REMOVEDIR* it is *nfsrdma_rmdir*().

## Registered memory

int *nfsrdma_alloc*(client, size, void \*\*memory)++
int *nfsrdma_free*(client, void \*memory)
	An RDMA device reads and writes this memory directly, with no copy. Any
	part of it may be the buffer of an operation of that client. It is
	page-aligned, counts against *RLIMIT_MEMLOCK* on a device, and is not
	inherited by a child. Allocate it once and reuse it. Freeing gives *-EBUSY*
	while an operation uses it.

int *nfsrdma_register*(client, void \*memory, size)++
int *nfsrdma_unregister*(client, void \*memory)
	The same for memory that the program has, at any address. It is pinned at
	its first use, and each call still gets a key for its own bytes alone. Its
	pages must not be unmapped, mapped over or discarded until it is unregistered
	or the client has ended. A write from it is copied and does not wait for the
	disk, unless the file's flags ask for that. Memory that cannot be pinned, such
	as a read-only mapping, is copied. Before Linux 5.12, a child does not inherit
	pages that are pinned. An overlap with other registered memory gives
	*-EEXIST*, and unregistering gives *-EBUSY* while an operation uses it.

int *nfsrdma_register_dmabuf*(client, void \*address, size, int fd, offset)
	For a device's memory, such as a GPU's: _size_ bytes of the dma-buf _fd_,
	from _offset_. The caller may then close _fd_. Reads and writes name the
	memory by _address_, which no other memory may have, and which must lie as far
	into a page as _offset_ does. No other call may be given it.

	The CPU never touches it, so even one byte travels by RDMA. A buffer that lies
	only partly in it, and *nfsrdma_pwrite_copy*(), give *-EFAULT*. Vectors go one
	after another. Linux lets no memory window cover a dma-buf, so the client needs
	the option *nowindows*, and each call registers its part.

	It needs a mount. It gives *-EOPNOTSUPP*, with the reason, over TCP or software
	iWARP, under *krb5i* or *krb5p*, with windows, and where the driver takes no dma-buf. It tries the
	connections that are up, and a read or write on a later one is refused in the
	same way.

## Deadlines and cancellation

By default an operation waits for the server for as long as it takes. It ends
with *-ETIMEDOUT* at its deadline and with *-ECANCELED* once it is cancelled,
unless it was as good as done. The server can then no longer touch its buffer,
but it may have taken effect in whole or in part, or may yet: a lock may still be
granted, and is then held until it is unlocked or the file is closed. Buffered
data is kept, and a sync or close goes on in the background. Neither a deadline
nor a cancellation ends the resolving of a host name or a call to the MOUNT
service, which have limits of their own.

int *nfsrdma_set_timeout*(client, int timeout_ms)++
int *nfsrdma_set_deadline*(const struct nfsrdma_time \*deadline)
	The first gives each later operation of the client that long; -1 means no
	limit, and 0 is refused. The second sets a time on *CLOCK_MONOTONIC* for all
	that this thread starts from now on, on any client, in callbacks and
	connecting too. It stays after it has passed, until NULL removes it. The
	earlier of the two holds. A deadline breaks the connection if it must, and
	the other calls are sent again.

int *nfsrdma_cancel*(client, const void \*user_data)++
int *nfsrdma_cancel_all*(client)
	Cancel the asynchronous operations with this _user_data_, or all on every
	thread. They return how many they found, and do not wait. A cancelled
	operation still waits for the reply to a call that changes something, or
	whose buffer the server can reach, so only a deadline bounds the wait for a
	dead server.

int *nfsrdma_abort*(client, const void \*user_data)
	As *nfsrdma_cancel*(), but like a deadline it waits for no reply.

## Asynchronous operations

Each operation has a twin: *nfsrdma_mount_async*(),
*nfsrdma_list_exports_async*(), *nfsrdma_open_async*(), *nfsrdma_close_async*(),
*nfsrdma_pread_async*(), *nfsrdma_preadv_async*(), *nfsrdma_pwrite_async*(),
*nfsrdma_pwritev_async*(), *nfsrdma_pwrite_copy_async*(),
*nfsrdma_fsync_async*(), *nfsrdma_read_file_async*(),
*nfsrdma_read_files_async*(), *nfsrdma_lock_async*(),
*nfsrdma_test_lock_async*(), *nfsrdma_copy_range_async*(),
*nfsrdma_clone_range_async*(), *nfsrdma_seek_data_async*(),
*nfsrdma_seek_hole_async*(), *nfsrdma_allocate_async*(),
*nfsrdma_deallocate_async*(), *nfsrdma_stat_async*(), *nfsrdma_lstat_async*(),
*nfsrdma_fstat_async*(), *nfsrdma_statfs_async*(), *nfsrdma_access_async*(),
*nfsrdma_chmod_async*(), *nfsrdma_fchmod_async*(), *nfsrdma_chown_async*(),
*nfsrdma_lchown_async*(), *nfsrdma_fchown_async*(), *nfsrdma_utimens_async*(),
*nfsrdma_lutimens_async*(), *nfsrdma_futimens_async*(),
*nfsrdma_truncate_async*(), *nfsrdma_ftruncate_async*(),
*nfsrdma_getxattr_async*(), *nfsrdma_setxattr_async*(),
*nfsrdma_removexattr_async*(), *nfsrdma_listxattr_async*(),
*nfsrdma_mkdir_async*(), *nfsrdma_mknod_async*(), *nfsrdma_symlink_async*(),
*nfsrdma_readlink_async*(), *nfsrdma_realpath_async*(),
*nfsrdma_link_async*(), *nfsrdma_rename_async*(),
*nfsrdma_unlink_async*(), *nfsrdma_rmdir_async*(), *nfsrdma_opendir_async*() and
*nfsrdma_readdir_async*().
So have *nfsrdma_read_ranges_async*(), *nfsrdma_finddir_async*(),
*nfsrdma_finddirat_async*(), *nfsrdma_openat_async*(),
*nfsrdma_read_filesat_async*(), *nfsrdma_read_rangesat_async*(),
*nfsrdma_statat_async*(), *nfsrdma_accessat_async*(), *nfsrdma_chmodat_async*(),
*nfsrdma_chownat_async*(), *nfsrdma_utimensat_async*(),
*nfsrdma_mkdirat_async*(), *nfsrdma_mknodat_async*(),
*nfsrdma_symlinkat_async*(), *nfsrdma_readlinkat_async*(),
*nfsrdma_linkat_async*(), *nfsrdma_renameat_async*() and
*nfsrdma_unlinkat_async*().

A twin returns *int*, and takes the same arguments and two more: a _callback_
and its _user_data_. The callback may not be NULL. *nfsrdma_connect*(),
*nfsrdma_disconnect*() and *nfsrdma_closedir*() have no twin.

typedef void (\**nfsrdma_callback*)(int64_t result, void \*user_data)
	If the twin returns 0, the callback runs exactly once, inside
	*nfsrdma_service*() or *nfsrdma_disconnect*(). _result_ is what the
	blocking function would have returned, and *nfsrdma_error*() tells of it.
	Otherwise the callback never runs, and nothing was done. A callback may
	call the library, and must not throw.

Paths, names, times and arrays of vectors are copied at once. All else that an
argument points to is the library's until the callback begins, even after a
cancellation: buffers, places for results, and arrays of files or
ranges with their paths. Operations start in the order of their
calls, and may end in any order.

int *nfsrdma_service*(client, int timeout_ms)
	Runs the callbacks that are due, and returns their number. With none due it
	waits up to _timeout_ms_ for one; -1 waits for as long as any operation is
	in progress.

int *nfsrdma_fd*(client)
	Returns a descriptor for *poll*(2) or *epoll*(7). When it is readable, call
	*nfsrdma_service*() with a timeout of 0; at times there is nothing to run.
	It is the same for the client's whole life, and the client closes it. The
	program needs no timer.

int *nfsrdma_begin_batch*(client)++
int *nfsrdma_end_batch*(client)
	What this thread starts between the two leaves together, at the end or at
	any blocking call before it. Batches of one client nest, and a thread may
	batch for one client at a time. What the callbacks of one service start is
	a batch already.

# C++

Namespace *nfsrdma* has *Client*, *File* and *Directory*. A C function is a
member of the class for its first argument, without the prefix:
*nfsrdma_pread*() is *File::pread*(). A pointer with a size becomes a
*std::span*, two times become two arguments, a lock becomes a *Lock* of _type_,
_offset_ and _length_, and a place for a result becomes the value that is
returned. Timeouts are *std::chrono::milliseconds*. *native*() gives the C
handle, for the log. That and the thread's deadline are left in C.

A *Result<*_T_*>* converts to true if it has a value, which *\** and *->* reach.
Otherwise *error*() has a positive errno in _code_, and a _message_. Only
running out of memory and taking the part that a result lacks can throw, and
*-fno-exceptions* works.

What has a twin in C returns an operation. It holds a copy of its paths, does
nothing until it is run, and runs once:

```
auto client = nfsrdma::Client::connect(url);
if (!client) co_return report(client.error().message);
auto file = client->open("data", O_RDONLY).wait();
if (!file) co_return report(file.error().message);
auto count = co_await file->pread(buffer, 0);
auto more = co_await file->pread(buffer, 0).cancel_on(stop_token);
```

A coroutine of any type may await. It is resumed inside *Client::service*(),
unless the operation could not start. An awaited read that succeeds allocates
nothing beyond what the C function does. Destroying a coroutine while it waits
calls *std::terminate*(): request the stop, and service until it has resumed.

*Client::alloc*(), *Client::register_memory*() and *Client::register_dmabuf*() give
a *Buffer*, which converts to a span, and frees or unregisters its memory.
*Client::begin_batch*() gives a *Batch*, which ends at its destruction and must
not be held across an await. *Directory::readdir*() gives an optional *Entry*,
and *Client::list_exports*() a vector of *Export*; both own their text.

Objects may be destroyed in any order. Copies of a *Client* share one
connection, which lasts as long as any of them or of their files, directories,
buffers and operations. Only the memory behind a span must outlive its
operation. An object that is closed or moved from is empty, and its calls fail
with *EINVAL*.

To learn that data is safe, check *File::close*(). A file's destructor closes it
too, blocking, and leaves a failure for *Client::disconnect*() to report. That
fails with *EBUSY* while anything else shares the connection.

# EXAMPLE

This program writes a file, and reads it back asynchronously into registered
memory. Its argument is a URL.

```
#include <fcntl.h>
#include <nfsrdma/nfsrdma.h>
#include <stdio.h>

static int failed;

static int ok(int64_t result) {
    if (result < 0) {
        fprintf(stderr, "%s\\n", nfsrdma_error());
        failed = 1;
    }
    return result >= 0;
}

static void print(int64_t result, void* memory) {
    if (ok(result)) printf("%.*s\\n", (int)result, (char*)memory);
}

int main(int argc, char** argv) {
    nfsrdma_client* client;
    nfsrdma_file* file;
    void* memory;
    int flags = O_RDWR | O_CREAT | O_EXCL;

    if (argc != 2) return 2;
    if (!ok(nfsrdma_connect(argv[1], NULL, &client))) return 1;
    if (ok(nfsrdma_alloc(client, 4096, &memory)) &&
        ok(nfsrdma_open(client, "greeting", flags, 0644, &file))) {
        if (ok(nfsrdma_pwrite(file, "hello", 5, 0)) &&
            ok(nfsrdma_fsync(file)) &&
            ok(nfsrdma_pread_async(file, memory, 4096, 0,
                                   print, memory)))
            ok(nfsrdma_service(client, -1));
        ok(nfsrdma_close(file));
    }
    ok(nfsrdma_disconnect(client));
    return failed;
}
```

The source's _examples_ folder has a reader on *epoll*(7), and a copy by
coroutines.

# SEE ALSO

*nfsrdma*(1), *nfsrdma-stat*(1), *nfsrdma-options*(5)
