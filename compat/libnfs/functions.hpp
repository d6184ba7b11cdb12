// The functions of libnfs that are provided. types.hpp comes first, or in tests libnfs's own headers.
#pragma once

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <utime.h>

// An operation has a blocking form and an asynchronous one. What the first stores through a last argument,
// the second passes to its callback.
#define DECLARE_TWINS(name, ...)         \
    int name(nfs_context*, __VA_ARGS__); \
    int name##_async(nfs_context*, __VA_ARGS__, nfs_cb, void*)
#define DECLARE_TWINS_GIVING(Output, name, ...)   \
    int name(nfs_context*, __VA_ARGS__, Output*); \
    int name##_async(nfs_context*, __VA_ARGS__, nfs_cb, void*)

#pragma GCC visibility push(default)
extern "C" {

nfs_context* nfs_init_context();
void nfs_destroy_context(nfs_context* nfs);
char* nfs_get_error(nfs_context* nfs);
int nfs_get_fd(nfs_context* nfs);
int nfs_which_events(nfs_context* nfs);
int nfs_service(nfs_context* nfs, int events);
int nfs_queue_length(nfs_context* nfs);
int nfs_mt_service_thread_start(nfs_context* nfs);
void nfs_mt_service_thread_stop(nfs_context* nfs);

// As much of the raw interface as listing exports and choosing an identity need.
rpc_context* nfs_get_rpc_context(nfs_context* nfs);
rpc_context* rpc_init_context();
void rpc_destroy_context(rpc_context* rpc);
char* rpc_get_error(rpc_context* rpc);
int rpc_get_fd(rpc_context* rpc);
int rpc_which_events(rpc_context* rpc);
int rpc_service(rpc_context* rpc, int events);
int rpc_queue_length(rpc_context* rpc);
void rpc_set_uid(rpc_context* rpc, int uid);
void rpc_set_gid(rpc_context* rpc, int gid);
void rpc_set_auxiliary_gids(rpc_context* rpc, uint32_t count, uint32_t* groups);
void rpc_set_auth(rpc_context* rpc, AUTH* auth);
AUTH* libnfs_authnone_create();
AUTH* libnfs_authunix_create(const char* host, uint32_t uid, uint32_t gid, uint32_t count, uint32_t* groups);
AUTH* libnfs_authunix_create_default();
void libnfs_auth_destroy(AUTH* auth);

nfs_url* nfs_parse_url_full(nfs_context* nfs, const char* url);
nfs_url* nfs_parse_url_dir(nfs_context* nfs, const char* url);
nfs_url* nfs_parse_url_incomplete(nfs_context* nfs, const char* url);
void nfs_destroy_url(nfs_url* url);

void nfs_set_uid(nfs_context* nfs, int uid);
void nfs_set_gid(nfs_context* nfs, int gid);
void nfs_set_auxiliary_gids(nfs_context* nfs, uint32_t count, uint32_t* groups);
void nfs_set_auth(nfs_context* nfs, AUTH* auth);
void nfs_set_security(nfs_context* nfs, rpc_sec security);
void nfs_set_xprtsecurity(nfs_context* nfs, rpc_xprtsec security);
void nfs_set_interface(nfs_context* nfs, const char* name);
int nfs_set_version(nfs_context* nfs, int version);
int nfs_get_version(nfs_context* nfs);
void nfs_set_nfsport(nfs_context* nfs, int port);
void nfs_set_mountport(nfs_context* nfs, int port);
void nfs_set_autoreconnect(nfs_context* nfs, int attempts);
void nfs_set_retrans(nfs_context* nfs, int count);
void nfs_set_timeout(nfs_context* nfs, int milliseconds);
int nfs_get_timeout(nfs_context* nfs);
void nfs_set_poll_timeout(nfs_context* nfs, int milliseconds);
int nfs_get_poll_timeout(nfs_context* nfs);
void nfs_set_readmax(nfs_context* nfs, size_t size);
void nfs_set_writemax(nfs_context* nfs, size_t size);
void nfs_set_readdir_max_buffer_size(nfs_context* nfs, uint32_t names, uint32_t total);
size_t nfs_get_readdir_maxcount(nfs_context* nfs);
const sockaddr_storage* nfs_get_server_address(nfs_context* nfs);
const char* nfs_get_server(nfs_context* nfs);
const char* nfs_get_export(nfs_context* nfs);
uint16_t nfs_umask(nfs_context* nfs, uint16_t mask);

// These tune parts of libnfs that have no counterpart here.
void nfs_set_tcp_syncnt(nfs_context* nfs, int count);
void nfs_set_debug(nfs_context* nfs, int level);
void nfs_set_dircache(nfs_context* nfs, int enabled);
void nfs_set_auto_traverse_mounts(nfs_context* nfs, int enabled);
int nfs_set_hash_size(nfs_context* nfs, int size);
void nfs4_set_client_name(nfs_context* nfs, const char* name);
void nfs4_set_verifier(nfs_context* nfs, const char* verifier);

DECLARE_TWINS(nfs_mount, const char* server, const char* path);
int nfs_umount(nfs_context* nfs);
int nfs_umount_async(nfs_context* nfs, nfs_cb callback, void* user_data);
exportnode* mount_getexports(const char* server);
exportnode* mount_getexports_timeout(const char* server, int milliseconds);
int mount_getexports_async(rpc_context* rpc, const char* server, rpc_cb callback, void* user_data);
void mount_free_export_list(exportnode* list);

DECLARE_TWINS_GIVING(nfsfh*, nfs_open, const char* path, int flags);
DECLARE_TWINS_GIVING(nfsfh*, nfs_open2, const char* path, int flags, int mode);
DECLARE_TWINS_GIVING(nfsfh*, nfs_creat, const char* path, int mode);
DECLARE_TWINS(nfs_close, nfsfh* file);
DECLARE_TWINS(nfs_fsync, nfsfh* file);
DECLARE_TWINS(nfs_ftruncate, nfsfh* file, uint64_t size);
DECLARE_TWINS_GIVING(uint64_t, nfs_lseek, nfsfh* file, int64_t offset, int whence);
DECLARE_TWINS(nfs_lockf, nfsfh* file, nfs4_lock_op operation, uint64_t length);
DECLARE_TWINS(nfs_fcntl, nfsfh* file, nfs4_fcntl_op operation, void* argument);

DECLARE_TWINS_GIVING(struct stat, nfs_stat, const char* path);
DECLARE_TWINS_GIVING(nfs_stat_64, nfs_stat64, const char* path);
DECLARE_TWINS_GIVING(nfs_stat_64, nfs_lstat64, const char* path);
DECLARE_TWINS_GIVING(struct stat, nfs_fstat, nfsfh* file);
DECLARE_TWINS_GIVING(nfs_stat_64, nfs_fstat64, nfsfh* file);
DECLARE_TWINS_GIVING(struct statvfs, nfs_statvfs, const char* path);
DECLARE_TWINS_GIVING(nfs_statvfs_64, nfs_statvfs64, const char* path);
DECLARE_TWINS(nfs_access, const char* path, int mode);
DECLARE_TWINS(nfs_access2, const char* path);
DECLARE_TWINS(nfs_chmod, const char* path, int mode);
DECLARE_TWINS(nfs_lchmod, const char* path, int mode);
DECLARE_TWINS(nfs_fchmod, nfsfh* file, int mode);
DECLARE_TWINS(nfs_chown, const char* path, int uid, int gid);
DECLARE_TWINS(nfs_lchown, const char* path, int uid, int gid);
DECLARE_TWINS(nfs_fchown, nfsfh* file, int uid, int gid);
DECLARE_TWINS(nfs_utimes, const char* path, timeval* times);
DECLARE_TWINS(nfs_lutimes, const char* path, timeval* times);
DECLARE_TWINS(nfs_utime, const char* path, utimbuf* times);
DECLARE_TWINS(nfs_truncate, const char* path, uint64_t size);

DECLARE_TWINS(nfs_mkdir, const char* path);
DECLARE_TWINS(nfs_mkdir2, const char* path, int mode);
DECLARE_TWINS(nfs_mknod, const char* path, int mode, int device);
DECLARE_TWINS(nfs_rmdir, const char* path);
DECLARE_TWINS(nfs_unlink, const char* path);
DECLARE_TWINS(nfs_rename, const char* path, const char* new_path);
DECLARE_TWINS(nfs_link, const char* path, const char* new_path);
DECLARE_TWINS(nfs_symlink, const char* target, const char* path);
int nfs_readlink(nfs_context* nfs, const char* path, char* target, int size);
int nfs_readlink2(nfs_context* nfs, const char* path, char** target);
int nfs_readlink_async(nfs_context* nfs, const char* path, nfs_cb callback, void* user_data);
DECLARE_TWINS(nfs_chdir, const char* path);
void nfs_getcwd(nfs_context* nfs, const char** path);

DECLARE_TWINS_GIVING(nfsdir*, nfs_opendir, const char* path);
nfsdirent* nfs_readdir(nfs_context* nfs, nfsdir* directory);
long nfs_telldir(nfs_context* nfs, nfsdir* directory);
void nfs_seekdir(nfs_context* nfs, nfsdir* directory, long position);
void nfs_rewinddir(nfs_context* nfs, nfsdir* directory);
void nfs_closedir(nfs_context* nfs, nfsdir* directory);

#if LIBNFS_SONAME == 13 || LIBNFS_SONAME == 14
DECLARE_TWINS_GIVING(void, nfs_pread, nfsfh* file, uint64_t offset, uint64_t count);
DECLARE_TWINS_GIVING(void, nfs_read, nfsfh* file, uint64_t count);
DECLARE_TWINS(nfs_pwrite, nfsfh* file, uint64_t offset, uint64_t count, const void* bytes);
DECLARE_TWINS(nfs_write, nfsfh* file, uint64_t count, const void* bytes);
DECLARE_TWINS_GIVING(nfsfh*, nfs_create, const char* path, int flags, int mode);
uint64_t nfs_get_readmax(nfs_context* nfs);
uint64_t nfs_get_writemax(nfs_context* nfs);
void nfs_set_readahead(nfs_context* nfs, uint32_t size);
void nfs_set_pagecache(nfs_context* nfs, uint32_t pages);
void nfs_set_pagecache_ttl(nfs_context* nfs, uint32_t seconds);
void nfs_pagecache_init(nfs_context* nfs, nfsfh* file);
void nfs_pagecache_invalidate(nfs_context* nfs, nfsfh* file);
#elif LIBNFS_SONAME == 16
DECLARE_TWINS(nfs_pread, nfsfh* file, void* bytes, size_t count, uint64_t offset);
DECLARE_TWINS(nfs_read, nfsfh* file, void* bytes, size_t count);
DECLARE_TWINS(nfs_pwrite, nfsfh* file, const void* bytes, size_t count, uint64_t offset);
int nfs_write(nfs_context* nfs, nfsfh* file, const void* bytes, uint64_t count);
int nfs_write_async(nfs_context* nfs, nfsfh* file, const void* bytes, size_t count, nfs_cb callback,
                    void* user_data);
size_t nfs_get_readmax(nfs_context* nfs);
size_t nfs_get_writemax(nfs_context* nfs);
#endif

} // extern "C"
#pragma GCC visibility pop
