/* nfsrdma: an NFS client over RDMA, in userspace. SPDX-License-Identifier: MIT
 *
 * A function that can fail returns a negative errno, and nfsrdma_error() then says why. Any thread
 * may call any function. Paths start at the folder that was mounted, and cannot leave it:
 * a symbolic link that leads out gives -EXDEV. A link's absolute target is a path of the server's.
 * The library takes no signal and prints nothing. A forked child cannot use its parent's clients.
 *
 * Memory that is passed to a function is the library's until the function returns, and from then on
 * the server cannot touch it. "Asynchronous operations", below, has the rule for those.
 * Members named `reserved` are room to grow: the library fills them with zeros, and so must callers.
 */
#ifndef NFSRDMA_NFSRDMA_H
#define NFSRDMA_NFSRDMA_H

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>
#include <sys/uio.h>

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-*, readability-identifier-naming): this header is C. */
#pragma GCC visibility push(default)

/* Of this header. nfsrdma_version() gives that of the library. */
#define NFSRDMA_VERSION_MAJOR 0
#define NFSRDMA_VERSION_MINOR 2

typedef struct nfsrdma_client nfsrdma_client;
typedef struct nfsrdma_file nfsrdma_file;
typedef struct nfsrdma_dir nfsrdma_dir;

struct nfsrdma_time {
    int64_t seconds;
    uint32_t nanoseconds;
    uint32_t reserved;
};

struct nfsrdma_attributes {
    uint32_t mode; /* type and permissions, as in st_mode */
    uint32_t nlink;
    uint32_t uid;
    uint32_t gid;
    uint64_t size;
    uint64_t bytes_used;
    uint64_t fsid;
    uint64_t fileid;
    uint32_t rdev_major;
    uint32_t rdev_minor;
    struct nfsrdma_time atime;
    struct nfsrdma_time mtime;
    struct nfsrdma_time ctime;
    uint64_t reserved[8];
};

struct nfsrdma_space {
    uint64_t total_bytes;
    uint64_t free_bytes;
    uint64_t available_bytes;
    uint64_t total_files;
    uint64_t free_files;
    uint64_t available_files;
    uint64_t name_max;
    uint64_t reserved[8];
};

struct nfsrdma_whole_file {
    const char* path;
    void* buffer;
    size_t size;    /* of the buffer */
    int64_t result; /* set to what nfsrdma_read_file() would return */
    uint64_t reserved[4];
};

struct nfsrdma_range {
    const char* path;
    void* buffer;
    size_t size;
    uint64_t offset;
    int64_t result; /* set to what nfsrdma_pread() would return, or to the error of the open */
    uint64_t reserved[4];
};

/* Only the library makes the next two, so later releases may add members at their ends. */

struct nfsrdma_dirent {
    const char* name;
    uint64_t fileid;
    const struct nfsrdma_attributes* attributes; /* NULL if the server left them out */
};

struct nfsrdma_export {
    struct nfsrdma_export* next;
    const char* path;
    const char* const* clients; /* the hosts and groups that may mount it, then NULL; none: all, or unknown */
};

const char* nfsrdma_version(void);

/* One line on this thread's latest failure, valid until its next call. In a callback: on that operation. */
const char* nfsrdma_error(void);

/* Clients */

/* nfsrdma_create() and nfsrdma_mount() in one. It leaves no client if either fails. */
int nfsrdma_connect(const char* url, const char* options, nfsrdma_client** client);

/* Makes a client, and sends nothing yet. `url` is nfs://server/export/path?option=value&... or
 * server:/export. `options`, which may be NULL, holds more of them between commas, and overrides the URL's:
 * see nfsrdma-options(5). */
int nfsrdma_create(const char* url, const char* options, nfsrdma_client** client);

/* Mounts a folder of the server: `path`, or with NULL the URL's. It may be tried again after a failure,
 * which is -ENOTDIR if the path is a file. Until it has succeeded, operations on files give -ENOTCONN. */
int nfsrdma_mount(nfsrdma_client* client, const char* path);

/* Waits for operations in progress and runs their callbacks, then closes and frees every file,
 * directory and buffer of the client, and the client itself. Fails if written data was lost.
 * It gives up on a server that has made no progress for 5 s, or for 30 s while data is unwritten, or at
 * the thread's deadline unless that has passed already; what is in progress then fails with -ESHUTDOWN.
 * Without a mount, it cancels instead. No other thread may be using the client, and a callback may not call
 * this. */
int nfsrdma_disconnect(nfsrdma_client* client);

/* What exit(3) does by itself, for a process that is to end by _exit(2): closes the files of all its clients,
 * and leaves nothing of them on the server. It waits as nfsrdma_disconnect() does. Afterwards every call
 * fails. */
void nfsrdma_end_all(void);

/* Needs no mount. The list, which is NULL if empty, is the caller's to free. A server that has NFSv4 and no
 * MOUNT service has the one export "/". */
int nfsrdma_list_exports(nfsrdma_client* client, struct nfsrdma_export** exports);
void nfsrdma_free_exports(struct nfsrdma_export* exports);

/* Writes what was negotiated, for people and as snprintf(3) would: version, transport, provider and sizes. */
int nfsrdma_describe(nfsrdma_client* client, char* text, size_t size);

/* Writes one setting, for programs and as snprintf(3) would: "host", "path", "port", "proto", "provider",
 * "vers", "sec", "xprtsec", "rsize" or "wsize". Before the mount it is what was asked for, where "provider"
 * may be "auto" and "vers" a list between commas. Afterwards it is what was negotiated. Over TCP, "provider"
 * is empty. */
int nfsrdma_setting(nfsrdma_client* client, const char* name, char* text, size_t size);

/* Reads a counter that nfsrdma-stat(1) lists: one of the client, such as "unstable_bytes"; one of the paths,
 * summed, such as "copied_bytes"; or one of a procedure, such as "READ.calls", which without the
 * procedure is summed. */
int nfsrdma_counter(nfsrdma_client* client, const char* name, uint64_t* value);
/* Names the counters of the client and its paths, from index 0. NULL after the last. */
const char* nfsrdma_counter_name(size_t index);

/* Asks for what an administrator should hear of, a line at a time: an outage and its end, lost data, an
 * option that has no effect. `log` may run on any thread, the library's own too, but on one at a time. It
 * must return promptly and must not call the library. The line lasts until it returns. NULL stops it. */
int nfsrdma_set_log(nfsrdma_client* client, void (*log)(const char* line, void* user_data), void* user_data);

/* Files */

/* A mode for nfsrdma_open(), nfsrdma_mkdir() or nfsrdma_mknod() that the umask `mask` limits, unless the
 * folder hands down an ACL. Release 0.1 of the library reads it as `mode & ~mask`. */
#define NFSRDMA_UMASKED(mode, mask) (((mode) & ~(0777U & (mask))) | (0777U & (mode) & (mask)) << 16)

/* Takes an access mode and O_CREAT, O_EXCL, O_TRUNC, O_NOFOLLOW, O_SYNC, O_DSYNC and O_DIRECT.
 * The process's umask is not applied to `mode`. */
int nfsrdma_open(nfsrdma_client* client, const char* path, int flags, uint32_t mode, nfsrdma_file** file);

/* Waits for the file's operations and syncs it. The file is freed even if this fails. */
int nfsrdma_close(nfsrdma_file* file);

/* Copies the server's handle for the file, which unlike an inode number is never given to another, and
 * returns its length. */
#define NFSRDMA_MAX_HANDLE 128
int nfsrdma_get_handle(nfsrdma_file* file, void* handle, size_t size);

/* A read is short only at the end of the file, and leaves the rest of the buffer as it was. */
ssize_t nfsrdma_pread(nfsrdma_file* file, void* buffer, size_t count, uint64_t offset);
ssize_t nfsrdma_preadv(nfsrdma_file* file, const struct iovec* vectors, int count, uint64_t offset);

/* A write is never short, and returns once the server has answered. From nfsrdma_alloc()'s memory or a
 * dma-buf, or under O_SYNC, O_DSYNC or O_DIRECT, it returns once it is stable. Under the option "gather" any
 * other returns at once, and a later write, sync or close reports its failure. */
ssize_t nfsrdma_pwrite(nfsrdma_file* file, const void* buffer, size_t count, uint64_t offset);
ssize_t nfsrdma_pwritev(nfsrdma_file* file, const struct iovec* vectors, int count, uint64_t offset);

/* Treats any memory as ordinary. Its twin alone among the asynchronous calls has made its copy when it
 * returns, so the buffer is then the caller's again. That copy is kept until it is stable. */
ssize_t nfsrdma_pwrite_copy(nfsrdma_file* file, const void* buffer, size_t count, uint64_t offset);

/* Success means that every write which completed before the call is on the server's stable storage.
 * So once a write has been lost, every sync fails until the file is closed, and so does the close. */
int nfsrdma_fsync(nfsrdma_file* file);

/* Reads a whole file and returns its size, or -EFBIG if it does not fit. On NFSv4 a small file takes one
 * round trip. */
ssize_t nfsrdma_read_file(nfsrdma_client* client, const char* path, void* buffer, size_t size);
/* The same for many files side by side, each with a result of its own. Returns how many failed;
 * nfsrdma_error() then tells of the first of those. */
ssize_t nfsrdma_read_files(nfsrdma_client* client, struct nfsrdma_whole_file* files, size_t count);
/* The same for a range of each. On NFSv4 one of up to rsize bytes takes one round trip. */
ssize_t nfsrdma_read_ranges(nfsrdma_client* client, struct nfsrdma_range* ranges, size_t count);

/* Locks belong to the open file, like Linux's F_OFD_SETLK, and end when it is closed. `type` is
 * F_RDLCK, F_WRLCK or F_UNLCK, and a length of 0 goes to the end. A conflict gives -EAGAIN, unless
 * the flag says to wait. If the server loses a lock, I/O on the file fails with -EIO until it is closed. */

#define NFSRDMA_LOCK_WAIT 1

int nfsrdma_lock(nfsrdma_file* file, int type, uint64_t offset, uint64_t length, int flags);
/* Replaces the three with a lock that is in the way, or sets `type` to F_UNLCK. */
int nfsrdma_test_lock(nfsrdma_file* file, int* type, uint64_t* offset, uint64_t* length);

/* Work that the server does by itself. These need NFSv4.2, and otherwise give -EOPNOTSUPP. */

/* Short only at the end of `from`. The copy is stable when it returns. */
int64_t nfsrdma_copy_range(nfsrdma_file* from, uint64_t from_offset, nfsrdma_file* to, uint64_t to_offset,
                           uint64_t length);
/* Shares the blocks, where the server's file system can. A length of 0 goes to the end of `from`. */
int nfsrdma_clone_range(nfsrdma_file* from, uint64_t from_offset, nfsrdma_file* to, uint64_t to_offset,
                        uint64_t length);
/* As lseek(2) with SEEK_DATA and SEEK_HOLE. */
int64_t nfsrdma_seek_data(nfsrdma_file* file, uint64_t offset);
int64_t nfsrdma_seek_hole(nfsrdma_file* file, uint64_t offset);
/* Reserves space, and extends the file if need be. */
int nfsrdma_allocate(nfsrdma_file* file, uint64_t offset, uint64_t length);
/* Punches a hole, and keeps the size. */
int nfsrdma_deallocate(nfsrdma_file* file, uint64_t offset, uint64_t length);

/* Attributes. A name with an l in front does not follow a final symbolic link. */

int nfsrdma_stat(nfsrdma_client* client, const char* path, struct nfsrdma_attributes* attributes);
int nfsrdma_lstat(nfsrdma_client* client, const char* path, struct nfsrdma_attributes* attributes);
int nfsrdma_fstat(nfsrdma_file* file, struct nfsrdma_attributes* attributes);
int nfsrdma_statfs(nfsrdma_client* client, const char* path, struct nfsrdma_space* space);
/* `mode` is as for access(2). */
int nfsrdma_access(nfsrdma_client* client, const char* path, int mode);
int nfsrdma_chmod(nfsrdma_client* client, const char* path, uint32_t mode);
int nfsrdma_fchmod(nfsrdma_file* file, uint32_t mode);
/* An id of UINT32_MAX stays as it is. */
int nfsrdma_chown(nfsrdma_client* client, const char* path, uint32_t uid, uint32_t gid);
int nfsrdma_lchown(nfsrdma_client* client, const char* path, uint32_t uid, uint32_t gid);
int nfsrdma_fchown(nfsrdma_file* file, uint32_t uid, uint32_t gid);
/* Two times: of access, then of modification. NULL, UTIME_NOW and UTIME_OMIT are as for utimensat(2). */
int nfsrdma_utimens(nfsrdma_client* client, const char* path, const struct nfsrdma_time* times);
int nfsrdma_lutimens(nfsrdma_client* client, const char* path, const struct nfsrdma_time* times);
int nfsrdma_futimens(nfsrdma_file* file, const struct nfsrdma_time* times);
int nfsrdma_truncate(nfsrdma_client* client, const char* path, uint64_t size);
int nfsrdma_ftruncate(nfsrdma_file* file, uint64_t size);

/* As the system calls of these names: system.posix_acl_access and system.posix_acl_default on NFSv3,
 * system.nfs4_acl on NFSv4, and the user namespace on NFSv4.2. */

ssize_t nfsrdma_getxattr(nfsrdma_client* client, const char* path, const char* name, void* value,
                         size_t size);
int nfsrdma_setxattr(nfsrdma_client* client, const char* path, const char* name, const void* value,
                     size_t size, int flags);
int nfsrdma_removexattr(nfsrdma_client* client, const char* path, const char* name);
ssize_t nfsrdma_listxattr(nfsrdma_client* client, const char* path, char* list, size_t size);

/* Names */

int nfsrdma_mkdir(nfsrdma_client* client, const char* path, uint32_t mode);
/* For devices, FIFOs and sockets. */
int nfsrdma_mknod(nfsrdma_client* client, const char* path, uint32_t mode, uint32_t rdev_major,
                  uint32_t rdev_minor);
int nfsrdma_symlink(nfsrdma_client* client, const char* target, const char* path);
/* Writes the target as snprintf(3) would, and returns its whole length. */
int nfsrdma_readlink(nfsrdma_client* client, const char* path, char* target, size_t size);
/* The same for the path from the mounted folder that has no symbolic link, . or .. in it. */
int nfsrdma_realpath(nfsrdma_client* client, const char* path, char* resolved, size_t size);
int nfsrdma_link(nfsrdma_client* client, const char* existing_path, const char* new_path);
int nfsrdma_rename(nfsrdma_client* client, const char* old_path, const char* new_path);
int nfsrdma_unlink(nfsrdma_client* client, const char* path);
int nfsrdma_rmdir(nfsrdma_client* client, const char* path);

/* Directories. Each takes one call at a time; while a read is in progress, others give -EBUSY. */

int nfsrdma_opendir(nfsrdma_client* client, const char* path, nfsrdma_dir** dir);
/* Returns 1 with an entry that is valid until the next call, or 0 at the end. Leaves out . and .. */
int nfsrdma_readdir(nfsrdma_dir* dir, const struct nfsrdma_dirent** entry);
int nfsrdma_closedir(nfsrdma_dir* dir);

/* As nfsrdma_opendir(), but it reads nothing until nfsrdma_readdir(), so the right to search is enough. */
int nfsrdma_finddir(nfsrdma_client* client, const char* path, nfsrdma_dir** dir);

/* As the functions without "at", but a path with no slash in front begins at `dir`, wherever that has been
 * moved. Any number of these may use one directory at a time, and it may be closed once they are submitted.
 * `flags` is 0 or AT_SYMLINK_NOFOLLOW; for nfsrdma_unlinkat(), 0 or AT_REMOVEDIR. */

int nfsrdma_finddirat(nfsrdma_dir* dir, const char* path, nfsrdma_dir** found);
int nfsrdma_openat(nfsrdma_dir* dir, const char* path, int flags, uint32_t mode, nfsrdma_file** file);
ssize_t nfsrdma_read_filesat(nfsrdma_dir* dir, struct nfsrdma_whole_file* files, size_t count);
ssize_t nfsrdma_read_rangesat(nfsrdma_dir* dir, struct nfsrdma_range* ranges, size_t count);
int nfsrdma_statat(nfsrdma_dir* dir, const char* path, int flags, struct nfsrdma_attributes* attributes);
int nfsrdma_accessat(nfsrdma_dir* dir, const char* path, int mode);
int nfsrdma_chmodat(nfsrdma_dir* dir, const char* path, uint32_t mode);
int nfsrdma_chownat(nfsrdma_dir* dir, const char* path, uint32_t uid, uint32_t gid, int flags);
int nfsrdma_utimensat(nfsrdma_dir* dir, const char* path, const struct nfsrdma_time* times, int flags);
int nfsrdma_mkdirat(nfsrdma_dir* dir, const char* path, uint32_t mode);
int nfsrdma_mknodat(nfsrdma_dir* dir, const char* path, uint32_t mode, uint32_t rdev_major,
                    uint32_t rdev_minor);
int nfsrdma_symlinkat(nfsrdma_dir* dir, const char* target, const char* path);
int nfsrdma_readlinkat(nfsrdma_dir* dir, const char* path, char* target, size_t size);
int nfsrdma_linkat(nfsrdma_dir* dir, const char* existing_path, nfsrdma_dir* new_dir, const char* new_path);
int nfsrdma_renameat(nfsrdma_dir* dir, const char* old_path, nfsrdma_dir* new_dir, const char* new_path);
int nfsrdma_unlinkat(nfsrdma_dir* dir, const char* path, int flags);

/* Registered memory, which the server reads and writes directly. Each call still gets a key of its
 * own, for its own bytes. */

/* The memory is page-aligned and is not inherited across fork(2). */
int nfsrdma_alloc(nfsrdma_client* client, size_t size, void** memory);
/* Fails with -EBUSY while an operation uses the memory. */
int nfsrdma_free(nfsrdma_client* client, void* memory);

/* For memory that the program has. Its pages must stay as they are until it is unregistered or the client has
 * ended: not unmapped, mapped over or discarded. A write from it is copied, except where it must be stable.
 */
int nfsrdma_register(nfsrdma_client* client, void* memory, size_t size);
/* For a device's memory, which the CPU never touches: `size` bytes of the dma-buf `fd`, from `offset`. Reads
 * and writes name it by `address`, which no other memory may have. Needs a mount, and gives -EOPNOTSUPP with
 * the reason if the connection cannot reach it. The caller may close `fd` afterwards. */
int nfsrdma_register_dmabuf(nfsrdma_client* client, void* address, size_t size, int fd, uint64_t offset);
/* Takes the start of either. Fails with -EBUSY while an operation uses the memory. */
int nfsrdma_unregister(nfsrdma_client* client, void* memory);

/* Deadlines and cancellation
 *
 * An operation ends with -ETIMEDOUT at its deadline and with -ECANCELED once it is cancelled, unless
 * it was as good as done. Either way the server can no longer touch its buffer. It may have taken
 * effect in whole or in part, or may yet: a lock may still be granted, until it is unlocked or the
 * file is closed. Buffered data is kept, and a sync or close goes on in the background.
 *
 * A cancelled operation waits for the reply to a call that changes something, or whose buffer the
 * server can reach. A deadline does not: it breaks the connection, whose other calls are sent again.
 * Neither ends the resolving of a host name or a call to the MOUNT service, which have limits of their own.
 */

/* Gives each later operation of the client this long. -1, the default, means no limit. */
int nfsrdma_set_timeout(nfsrdma_client* client, int timeout_ms);
/* A time on CLOCK_MONOTONIC for every operation that this thread starts from now on, on any client,
 * in callbacks and nfsrdma_connect() too. NULL removes it. The earlier of it and the client's timeout holds.
 */
int nfsrdma_set_deadline(const struct nfsrdma_time* deadline);

/* Both return the number of operations that they found in progress, and do not wait for them. The
 * first cancels the asynchronous ones with this `user_data`; the second all, on every thread. */
int nfsrdma_cancel(nfsrdma_client* client, const void* user_data);
int nfsrdma_cancel_all(nfsrdma_client* client);
/* As nfsrdma_cancel(), but like a deadline it waits for no reply. */
int nfsrdma_abort(nfsrdma_client* client, const void* user_data);

/* Asynchronous operations
 *
 * Each operation has a twin that takes the same arguments and a callback. If the twin returns 0, the
 * callback runs exactly once, inside nfsrdma_service() or nfsrdma_disconnect(), with what the blocking
 * function would have returned. Otherwise it never runs, and nothing was done. A callback may call the
 * library, and must not throw.
 *
 * Paths, names, times and arrays of vectors are copied at once. All else that an argument points to is the
 * library's until the callback begins: buffers, places for results, and arrays of files or ranges
 * with their paths. Operations start in the order of their calls, and may end in any order. */

typedef void (*nfsrdma_callback)(int64_t result, void* user_data);

/* Runs the callbacks that are due and returns their number. With none due it waits up to
 * `timeout_ms` for one; -1 waits for as long as any operation is in progress. */
int nfsrdma_service(nfsrdma_client* client, int timeout_ms);

/* A descriptor that turns readable when nfsrdma_service() has work, and at times when it has none. It is the
 * same for the client's whole life, and the client closes it. The program needs no timer. */
int nfsrdma_fd(nfsrdma_client* client);

/* What this thread starts between the two leaves together, at the end or at any blocking call before that.
 * Batches of one client nest, and a thread may batch for one client at a time. What the callbacks of one
 * nfsrdma_service() start is a batch already. */
int nfsrdma_begin_batch(nfsrdma_client* client);
int nfsrdma_end_batch(nfsrdma_client* client);

int nfsrdma_mount_async(nfsrdma_client* client, const char* path, nfsrdma_callback callback, void* user_data);
int nfsrdma_list_exports_async(nfsrdma_client* client, struct nfsrdma_export** exports,
                               nfsrdma_callback callback, void* user_data);
int nfsrdma_open_async(nfsrdma_client* client, const char* path, int flags, uint32_t mode,
                       nfsrdma_file** file, nfsrdma_callback callback, void* user_data);
int nfsrdma_close_async(nfsrdma_file* file, nfsrdma_callback callback, void* user_data);
int nfsrdma_pread_async(nfsrdma_file* file, void* buffer, size_t count, uint64_t offset,
                        nfsrdma_callback callback, void* user_data);
int nfsrdma_preadv_async(nfsrdma_file* file, const struct iovec* vectors, int count, uint64_t offset,
                         nfsrdma_callback callback, void* user_data);
int nfsrdma_pwrite_async(nfsrdma_file* file, const void* buffer, size_t count, uint64_t offset,
                         nfsrdma_callback callback, void* user_data);
int nfsrdma_pwritev_async(nfsrdma_file* file, const struct iovec* vectors, int count, uint64_t offset,
                          nfsrdma_callback callback, void* user_data);
int nfsrdma_pwrite_copy_async(nfsrdma_file* file, const void* buffer, size_t count, uint64_t offset,
                              nfsrdma_callback callback, void* user_data);
int nfsrdma_fsync_async(nfsrdma_file* file, nfsrdma_callback callback, void* user_data);
int nfsrdma_read_file_async(nfsrdma_client* client, const char* path, void* buffer, size_t size,
                            nfsrdma_callback callback, void* user_data);
int nfsrdma_read_files_async(nfsrdma_client* client, struct nfsrdma_whole_file* files, size_t count,
                             nfsrdma_callback callback, void* user_data);
int nfsrdma_lock_async(nfsrdma_file* file, int type, uint64_t offset, uint64_t length, int flags,
                       nfsrdma_callback callback, void* user_data);
int nfsrdma_test_lock_async(nfsrdma_file* file, int* type, uint64_t* offset, uint64_t* length,
                            nfsrdma_callback callback, void* user_data);
int nfsrdma_copy_range_async(nfsrdma_file* from, uint64_t from_offset, nfsrdma_file* to, uint64_t to_offset,
                             uint64_t length, nfsrdma_callback callback, void* user_data);
int nfsrdma_clone_range_async(nfsrdma_file* from, uint64_t from_offset, nfsrdma_file* to, uint64_t to_offset,
                              uint64_t length, nfsrdma_callback callback, void* user_data);
int nfsrdma_seek_data_async(nfsrdma_file* file, uint64_t offset, nfsrdma_callback callback, void* user_data);
int nfsrdma_seek_hole_async(nfsrdma_file* file, uint64_t offset, nfsrdma_callback callback, void* user_data);
int nfsrdma_allocate_async(nfsrdma_file* file, uint64_t offset, uint64_t length, nfsrdma_callback callback,
                           void* user_data);
int nfsrdma_deallocate_async(nfsrdma_file* file, uint64_t offset, uint64_t length, nfsrdma_callback callback,
                             void* user_data);
int nfsrdma_stat_async(nfsrdma_client* client, const char* path, struct nfsrdma_attributes* attributes,
                       nfsrdma_callback callback, void* user_data);
int nfsrdma_lstat_async(nfsrdma_client* client, const char* path, struct nfsrdma_attributes* attributes,
                        nfsrdma_callback callback, void* user_data);
int nfsrdma_fstat_async(nfsrdma_file* file, struct nfsrdma_attributes* attributes, nfsrdma_callback callback,
                        void* user_data);
int nfsrdma_statfs_async(nfsrdma_client* client, const char* path, struct nfsrdma_space* space,
                         nfsrdma_callback callback, void* user_data);
int nfsrdma_access_async(nfsrdma_client* client, const char* path, int mode, nfsrdma_callback callback,
                         void* user_data);
int nfsrdma_chmod_async(nfsrdma_client* client, const char* path, uint32_t mode, nfsrdma_callback callback,
                        void* user_data);
int nfsrdma_fchmod_async(nfsrdma_file* file, uint32_t mode, nfsrdma_callback callback, void* user_data);
int nfsrdma_chown_async(nfsrdma_client* client, const char* path, uint32_t uid, uint32_t gid,
                        nfsrdma_callback callback, void* user_data);
int nfsrdma_lchown_async(nfsrdma_client* client, const char* path, uint32_t uid, uint32_t gid,
                         nfsrdma_callback callback, void* user_data);
int nfsrdma_fchown_async(nfsrdma_file* file, uint32_t uid, uint32_t gid, nfsrdma_callback callback,
                         void* user_data);
int nfsrdma_utimens_async(nfsrdma_client* client, const char* path, const struct nfsrdma_time* times,
                          nfsrdma_callback callback, void* user_data);
int nfsrdma_lutimens_async(nfsrdma_client* client, const char* path, const struct nfsrdma_time* times,
                           nfsrdma_callback callback, void* user_data);
int nfsrdma_futimens_async(nfsrdma_file* file, const struct nfsrdma_time* times, nfsrdma_callback callback,
                           void* user_data);
int nfsrdma_truncate_async(nfsrdma_client* client, const char* path, uint64_t size, nfsrdma_callback callback,
                           void* user_data);
int nfsrdma_ftruncate_async(nfsrdma_file* file, uint64_t size, nfsrdma_callback callback, void* user_data);
int nfsrdma_getxattr_async(nfsrdma_client* client, const char* path, const char* name, void* value,
                           size_t size, nfsrdma_callback callback, void* user_data);
int nfsrdma_setxattr_async(nfsrdma_client* client, const char* path, const char* name, const void* value,
                           size_t size, int flags, nfsrdma_callback callback, void* user_data);
int nfsrdma_removexattr_async(nfsrdma_client* client, const char* path, const char* name,
                              nfsrdma_callback callback, void* user_data);
int nfsrdma_listxattr_async(nfsrdma_client* client, const char* path, char* list, size_t size,
                            nfsrdma_callback callback, void* user_data);
int nfsrdma_mkdir_async(nfsrdma_client* client, const char* path, uint32_t mode, nfsrdma_callback callback,
                        void* user_data);
int nfsrdma_mknod_async(nfsrdma_client* client, const char* path, uint32_t mode, uint32_t rdev_major,
                        uint32_t rdev_minor, nfsrdma_callback callback, void* user_data);
int nfsrdma_symlink_async(nfsrdma_client* client, const char* target, const char* path,
                          nfsrdma_callback callback, void* user_data);
int nfsrdma_readlink_async(nfsrdma_client* client, const char* path, char* target, size_t size,
                           nfsrdma_callback callback, void* user_data);
int nfsrdma_realpath_async(nfsrdma_client* client, const char* path, char* resolved, size_t size,
                           nfsrdma_callback callback, void* user_data);
int nfsrdma_link_async(nfsrdma_client* client, const char* existing_path, const char* new_path,
                       nfsrdma_callback callback, void* user_data);
int nfsrdma_rename_async(nfsrdma_client* client, const char* old_path, const char* new_path,
                         nfsrdma_callback callback, void* user_data);
int nfsrdma_unlink_async(nfsrdma_client* client, const char* path, nfsrdma_callback callback,
                         void* user_data);
int nfsrdma_rmdir_async(nfsrdma_client* client, const char* path, nfsrdma_callback callback, void* user_data);
int nfsrdma_opendir_async(nfsrdma_client* client, const char* path, nfsrdma_dir** dir,
                          nfsrdma_callback callback, void* user_data);
int nfsrdma_readdir_async(nfsrdma_dir* dir, const struct nfsrdma_dirent** entry, nfsrdma_callback callback,
                          void* user_data);
int nfsrdma_read_ranges_async(nfsrdma_client* client, struct nfsrdma_range* ranges, size_t count,
                              nfsrdma_callback callback, void* user_data);
int nfsrdma_finddir_async(nfsrdma_client* client, const char* path, nfsrdma_dir** dir,
                          nfsrdma_callback callback, void* user_data);
int nfsrdma_finddirat_async(nfsrdma_dir* dir, const char* path, nfsrdma_dir** found,
                            nfsrdma_callback callback, void* user_data);
int nfsrdma_openat_async(nfsrdma_dir* dir, const char* path, int flags, uint32_t mode, nfsrdma_file** file,
                         nfsrdma_callback callback, void* user_data);
int nfsrdma_read_filesat_async(nfsrdma_dir* dir, struct nfsrdma_whole_file* files, size_t count,
                               nfsrdma_callback callback, void* user_data);
int nfsrdma_read_rangesat_async(nfsrdma_dir* dir, struct nfsrdma_range* ranges, size_t count,
                                nfsrdma_callback callback, void* user_data);
int nfsrdma_statat_async(nfsrdma_dir* dir, const char* path, int flags, struct nfsrdma_attributes* attributes,
                         nfsrdma_callback callback, void* user_data);
int nfsrdma_accessat_async(nfsrdma_dir* dir, const char* path, int mode, nfsrdma_callback callback,
                           void* user_data);
int nfsrdma_chmodat_async(nfsrdma_dir* dir, const char* path, uint32_t mode, nfsrdma_callback callback,
                          void* user_data);
int nfsrdma_chownat_async(nfsrdma_dir* dir, const char* path, uint32_t uid, uint32_t gid, int flags,
                          nfsrdma_callback callback, void* user_data);
int nfsrdma_utimensat_async(nfsrdma_dir* dir, const char* path, const struct nfsrdma_time* times, int flags,
                            nfsrdma_callback callback, void* user_data);
int nfsrdma_mkdirat_async(nfsrdma_dir* dir, const char* path, uint32_t mode, nfsrdma_callback callback,
                          void* user_data);
int nfsrdma_mknodat_async(nfsrdma_dir* dir, const char* path, uint32_t mode, uint32_t rdev_major,
                          uint32_t rdev_minor, nfsrdma_callback callback, void* user_data);
int nfsrdma_symlinkat_async(nfsrdma_dir* dir, const char* target, const char* path, nfsrdma_callback callback,
                            void* user_data);
int nfsrdma_readlinkat_async(nfsrdma_dir* dir, const char* path, char* target, size_t size,
                             nfsrdma_callback callback, void* user_data);
int nfsrdma_linkat_async(nfsrdma_dir* dir, const char* existing_path, nfsrdma_dir* new_dir,
                         const char* new_path, nfsrdma_callback callback, void* user_data);
int nfsrdma_renameat_async(nfsrdma_dir* dir, const char* old_path, nfsrdma_dir* new_dir, const char* new_path,
                           nfsrdma_callback callback, void* user_data);
int nfsrdma_unlinkat_async(nfsrdma_dir* dir, const char* path, int flags, nfsrdma_callback callback,
                           void* user_data);

#pragma GCC visibility pop
/* NOLINTEND(modernize-*, readability-identifier-naming) */

#ifdef __cplusplus
}
#endif

#endif
