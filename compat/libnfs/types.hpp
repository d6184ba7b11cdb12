// The structures that libnfs shares with programs. They are the same in libnfs 4 to 6.
#pragma once

#include <sys/time.h>

#include <cstdint>

// NOLINTBEGIN(readability-identifier-naming): libnfs names these.
struct nfs_context;
struct rpc_context;
struct nfsfh;
struct nfsdir;
struct AUTH;

using nfs_cb = void (*)(int status, nfs_context* nfs, void* data, void* user_data);
using rpc_cb = void (*)(rpc_context* rpc, int status, void* data, void* user_data);

struct nfs_url {
    char* server;
    char* path;
    char* file;
};

struct nfs_stat_64 {
    uint64_t nfs_dev, nfs_ino, nfs_mode, nfs_nlink, nfs_uid, nfs_gid, nfs_rdev;
    uint64_t nfs_size, nfs_blksize, nfs_blocks;
    uint64_t nfs_atime, nfs_mtime, nfs_ctime;
    uint64_t nfs_atime_nsec, nfs_mtime_nsec, nfs_ctime_nsec;
    uint64_t nfs_used;
};

struct nfs_statvfs_64 {
    uint64_t f_bsize, f_frsize, f_blocks, f_bfree, f_bavail;
    uint64_t f_files, f_ffree, f_favail;
    uint64_t f_fsid, f_flag, f_namemax;
};

struct nfsdirent {
    nfsdirent* next;
    char* name;
    uint64_t inode;
    uint32_t type; // RFC 1813's ftype3
    uint32_t mode;
    uint64_t size;
    timeval atime, mtime, ctime;
    uint32_t uid, gid, nlink;
    uint64_t dev, rdev, blksize, blocks, used;
    uint32_t atime_nsec, mtime_nsec, ctime_nsec;
};

enum nfs4_lock_op : unsigned { NFS4_F_LOCK, NFS4_F_TLOCK, NFS4_F_ULOCK, NFS4_F_TEST };
enum nfs4_fcntl_op : unsigned { NFS4_F_SETLK, NFS4_F_SETLKW };
enum rpc_sec : unsigned { RPC_SEC_UNDEFINED, RPC_SEC_KRB5, RPC_SEC_KRB5I, RPC_SEC_KRB5P };
enum rpc_xprtsec : unsigned { RPC_XPRTSEC_UNDEFINED, RPC_XPRTSEC_NONE, RPC_XPRTSEC_TLS, RPC_XPRTSEC_MTLS };

struct nfs4_flock {
    int l_type;
    int l_whence;
    uint32_t l_pid;
    uint64_t l_start;
    uint64_t l_len;
};

struct groupnode {
    char* gr_name;
    groupnode* gr_next;
};

struct exportnode {
    char* ex_dir;
    groupnode* ex_groups;
    exportnode* ex_next;
};
// NOLINTEND(readability-identifier-naming)
