/* What the test programs share. They are built against libnfs's own headers, of version 4 or 6. */
#ifndef NFSRDMA_TESTS_LIBNFS_SUPPORT_H
#define NFSRDMA_TESTS_LIBNFS_SUPPORT_H

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>
/* libnfs's headers need those, and each needs the one before it. */
#include <nfsc/libnfs.h>
/**/
#include <nfsc/libnfs-raw.h>
/**/
#include <nfsc/libnfs-raw-mount.h>

#ifdef LIBNFS_API_V2
#define PREAD(nfs, file, bytes, count, at) nfs_pread(nfs, file, bytes, count, at)
#define PWRITE(nfs, file, bytes, count, at) nfs_pwrite(nfs, file, bytes, count, at)
#define READ(nfs, file, bytes, count) nfs_read(nfs, file, bytes, count)
#define WRITE(nfs, file, bytes, count) nfs_write(nfs, file, bytes, count)
#define PREAD_ASYNC(nfs, file, bytes, count, at, ...) \
    nfs_pread_async(nfs, file, bytes, count, at, __VA_ARGS__)
#define PWRITE_ASYNC(nfs, file, bytes, count, at, ...) \
    nfs_pwrite_async(nfs, file, bytes, count, at, __VA_ARGS__)
#define READ_ASYNC(nfs, file, bytes, count, ...) nfs_read_async(nfs, file, bytes, count, __VA_ARGS__)
#define WRITE_ASYNC(nfs, file, bytes, count, ...) nfs_write_async(nfs, file, bytes, count, __VA_ARGS__)
#define DATA_IN_CALLBACK 0
#else
#define PREAD(nfs, file, bytes, count, at) nfs_pread(nfs, file, at, count, bytes)
#define PWRITE(nfs, file, bytes, count, at) nfs_pwrite(nfs, file, at, count, bytes)
#define READ(nfs, file, bytes, count) nfs_read(nfs, file, count, bytes)
#define WRITE(nfs, file, bytes, count) nfs_write(nfs, file, count, bytes)
#define PREAD_ASYNC(nfs, file, bytes, count, at, ...) nfs_pread_async(nfs, file, at, count, __VA_ARGS__)
#define PWRITE_ASYNC(nfs, file, bytes, count, at, ...) \
    nfs_pwrite_async(nfs, file, at, count, bytes, __VA_ARGS__)
#define READ_ASYNC(nfs, file, bytes, count, ...) nfs_read_async(nfs, file, count, __VA_ARGS__)
#define WRITE_ASYNC(nfs, file, bytes, count, ...) nfs_write_async(nfs, file, count, bytes, __VA_ARGS__)
#define DATA_IN_CALLBACK 1
#endif

#define CHECK(condition) check(condition, #condition, __LINE__)

static inline void check(int holds, const char* condition, int line) {
    if (holds) return;
    (void)fflush(stdout);
    (void)fprintf(stderr, "line %d: not true: %s\n", line, condition);
    _exit(1);
}

/* How an asynchronous operation ended. */
struct Reply {
    int calls;
    int status;
    void* data;
    void* copy;  /* where the data goes, if anywhere */
    size_t size; /* of the data: 0 for as many bytes as the status says, and SIZE_MAX for a string */
};

static inline void on_reply(int status, struct nfs_context* nfs, void* data, void* user_data) {
    struct Reply* reply = user_data;
    (void)nfs;
    ++reply->calls;
    reply->status = status;
    reply->data = data;
    if (status < 0 || reply->copy == NULL) return;
    size_t size = reply->size == 0 ? (size_t)status : reply->size;
    if (size == SIZE_MAX) size = strlen(data) + 1;
    if (size > 0) memmove(reply->copy, data, size);
}

/* Like QEMU, it has no timer: only the descriptor wakes it. */
static inline void serve_once(struct nfs_context* nfs) {
    struct pollfd wanted = {nfs_get_fd(nfs), (short)nfs_which_events(nfs), 0};
    CHECK(poll(&wanted, 1, 60000) == 1);
    CHECK(nfs_service(nfs, wanted.revents) == 0);
}

// A count of rounds would not do: the descriptor stays readable while the client's own thread has its turn.
static inline time_t patience(void) {
    return time(NULL) + 60;
}

static inline int await(struct nfs_context* nfs, const struct Reply* reply) {
    for (const time_t end = patience(); reply->calls == 0 && time(NULL) < end;) serve_once(nfs);
    CHECK(reply->calls == 1);
    return reply->status;
}

#endif
