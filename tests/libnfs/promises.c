/* promises URL SCENARIO...: checks what the drop-in promises where libnfs is no yardstick. */
#include <pthread.h>
#include <sys/wait.h>

#include "support.h"

enum { piece = 50000, pieces = 24 };

static const char* location;
static struct nfs_context* nfs;
static char memory[pieces][piece];
static struct Reply replies[pieces];

static int mount_on(struct nfs_context* context) {
    struct nfs_url* url = nfs_parse_url_dir(context, location);
    const int status = nfs_mount(context, url->server, url->path);
    nfs_destroy_url(url);
    return status;
}

static struct nfsfh* open_in(struct nfs_context* context, const char* path, int flags) {
    struct nfsfh* file = NULL;
    CHECK(nfs_open(context, path, O_RDWR | O_CREAT | flags, &file) == 0);
    return file;
}

static int is_piece(const char* bytes, int index) {
    return bytes[0] == 'a' + index && memcmp(bytes, bytes + 1, piece - 1) == 0;
}

/* libnfs 4 has taken a write's data by the time that the call returns. */
static void start_writes(struct nfsfh* file, int positioned) {
    for (int index = 0; index < pieces; ++index) {
        char* bytes = memory[DATA_IN_CALLBACK ? 0 : index];
        memset(bytes, 'a' + index, piece);
        struct Reply* reply = &replies[index];
        *reply = (struct Reply){0};
        CHECK((positioned ? PWRITE_ASYNC(nfs, file, bytes, piece, (uint64_t)index * piece, on_reply, reply)
                          : WRITE_ASYNC(nfs, file, bytes, piece, on_reply, reply)) == 0);
    }
}

static void check_all_moved(void) {
    for (int index = 0; index < pieces; ++index)
        CHECK(replies[index].calls == 1 && replies[index].status == piece);
}

static void check_pieces(const char* path, int positioned) {
    struct nfsfh* file = open_in(nfs, path, 0);
    memset(memory, 0, sizeof memory);
    for (int index = 0; index < pieces; ++index) {
        struct Reply* reply = &replies[index];
        /* fio copies from the callback's data even on libnfs 6. */
        *reply = (struct Reply){.copy = memory[index]};
        CHECK((positioned
                   ? PREAD_ASYNC(nfs, file, memory[index], piece, (uint64_t)index * piece, on_reply, reply)
                   : READ_ASYNC(nfs, file, memory[index], piece, on_reply, reply)) == 0);
    }
    CHECK(nfs_queue_length(nfs) == pieces);
    /* The descriptor alone must bring them all, even if the program never asks for the events again. */
    for (const time_t end = patience(); nfs_queue_length(nfs) > 0 && time(NULL) < end;) {
        struct pollfd wanted = {nfs_get_fd(nfs), POLLIN, 0};
        CHECK(poll(&wanted, 1, 60000) == 1 && nfs_service(nfs, POLLIN) == 0);
    }
    check_all_moved();
    for (int index = 0; index < pieces; ++index) CHECK(is_piece(memory[index], index));
    CHECK(nfs_close(nfs, file) == 0);
}

static void close_with_writes_in_flight(void) {
    struct nfsfh* file = open_in(nfs, "/closed", 0);
    start_writes(file, 1);
    CHECK(nfs_close(nfs, file) == 0);
    check_all_moved();
    check_pieces("/closed", 1);
}

static void keep_order(void) {
    for (int positioned = 0; positioned < 2; ++positioned) {
        struct nfsfh* file = open_in(nfs, "/ordered", O_TRUNC | (positioned ? 0 : O_APPEND));
        struct Reply synced = {0};
        struct Reply closed = {0};
        start_writes(file, positioned);
        CHECK(nfs_fsync_async(nfs, file, on_reply, &synced) == 0);
        CHECK(nfs_close_async(nfs, file, on_reply, &closed) == 0);
        CHECK(await(nfs, &synced) == 0);
        check_all_moved();
        CHECK(await(nfs, &closed) == 0);
        check_pieces("/ordered", 0);
    }
}

static void truncate_between_writes(void) {
    struct nfsfh* file = open_in(nfs, "/truncated", 0);
    struct Reply first = {0};
    struct Reply truncated = {0};
    struct Reply second = {0};
    char bytes[8] = {0};
    CHECK(PWRITE_ASYNC(nfs, file, "earlier", 7, 0, on_reply, &first) == 0);
    CHECK(nfs_ftruncate_async(nfs, file, 0, on_reply, &truncated) == 0);
    CHECK(PWRITE_ASYNC(nfs, file, "new", 3, 0, on_reply, &second) == 0);
    CHECK(await(nfs, &truncated) == 0 && await(nfs, &second) == 3);
    CHECK(PREAD(nfs, file, bytes, sizeof bytes, 0) == 3 && strcmp(bytes, "new") == 0);
    CHECK(nfs_close(nfs, file) == 0);
}

static int reads_left;

static void read_again(int status, struct nfs_context* context, void* data, void* file) {
    (void)data;
    CHECK(status >= 0);
    if (--reads_left > 0) CHECK(PREAD_ASYNC(context, file, memory[0], 1, 0, read_again, file) == 0);
}

static void sync_beside_a_stream(void) {
    struct nfsfh* file = open_in(nfs, "/stream", 0);
    reads_left = 200;
    read_again(0, nfs, NULL, file);
    CHECK(nfs_fsync(nfs, file) == 0 && reads_left > 100);
    for (const time_t end = patience(); reads_left > 0 && time(NULL) < end;) serve_once(nfs);
    CHECK(reads_left == 0);
    CHECK(nfs_close(nfs, file) == 0);
}

static void read_more_than_one_call_holds(void) {
    const size_t size = (3 << 20) + 5;
    char* sent = malloc(size);
    char* received = calloc(1, size + 100);
    CHECK(sent != NULL && received != NULL);
    for (size_t index = 0; index < size; ++index) sent[index] = (char)(index % 251);
    struct nfsfh* file = open_in(nfs, "/large", 0);
    CHECK(PWRITE(nfs, file, sent, size, 0) == (int)size);
    struct Reply reply = {.copy = received};
    CHECK(PREAD_ASYNC(nfs, file, received, size + 100, 0, on_reply, &reply) == 0);
    CHECK(await(nfs, &reply) == (int)size && memcmp(sent, received, size) == 0);
    CHECK(nfs_close(nfs, file) == 0);
    free(sent);
    free(received);
}

static void destroy_with_writes_in_flight(void) {
    start_writes(open_in(nfs, "/destroyed", 0), 1);
    nfs_destroy_context(nfs);
    check_all_moved();
    CHECK(mount_on(nfs = nfs_init_context()) == 0);
    check_pieces("/destroyed", 1);
}

static void close_from_callback(int status, struct nfs_context* context, void* data, void* file) {
    (void)data;
    CHECK(status == 4 && nfs_close(context, file) == 0);
    replies[0] = (struct Reply){.calls = 1};
}

static void block_inside_a_callback(void) {
    struct nfsfh* file = open_in(nfs, "/nested", 0);
    replies[0] = (struct Reply){0};
    CHECK(PWRITE_ASYNC(nfs, file, "data", 4, 0, close_from_callback, file) == 0);
    CHECK(await(nfs, &replies[0]) == 0);
}

static void* work_in_thread(void* argument) {
    const int index = (int)(intptr_t)argument;
    const char path[] = {'t', (char)('a' + index), '\0'};
    struct nfsfh* file = open_in(nfs, path, 0);
    memset(memory[index], 'a' + index, piece);
    CHECK(WRITE(nfs, file, memory[index], piece) == piece);
    memset(memory[index], 0, piece);
    CHECK(PREAD(nfs, file, memory[index], piece, 0) == piece && is_piece(memory[index], index));
    CHECK(nfs_close(nfs, file) == 0 && nfs_unlink(nfs, path) == 0 && nfs_unlink(nfs, path) == -ENOENT);
    return NULL;
}

static void share_among_threads(void) {
    pthread_t threads[8];
    for (intptr_t index = 0; index < 8; ++index)
        CHECK(pthread_create(&threads[index], NULL, work_in_thread, (void*)index) == 0);
    for (int index = 0; index < 8; ++index) pthread_join(threads[index], NULL);
}

static void mount_again(void) {
    const int descriptor = nfs_get_fd(nfs);
    CHECK(mount_on(nfs) == -EISCONN && nfs_get_fd(nfs) == descriptor);
    struct nfsfh* file = open_in(nfs, "/again", 0);
    struct Reply reply = {0};
    CHECK(WRITE(nfs, file, "data", 4) == 4 && nfs_umount_async(nfs, on_reply, &reply) == 0);
    CHECK(await(nfs, &reply) == 0 && nfs_access(nfs, "/again", R_OK) == -ENOTCONN);
    CHECK(mount_on(nfs) == -EBUSY && nfs_close(nfs, file) == 0);
    CHECK(mount_on(nfs) == 0 && nfs_access(nfs, "/again", R_OK) == 0);
}

static void on_exports(struct rpc_context* rpc, int status, void* data, void* user_data) {
    (void)rpc;
    CHECK(status == RPC_STATUS_SUCCESS && strcmp((*(exports*)data)->ex_dir, "/export") == 0);
    ++*(int*)user_data;
}

static void list_exports_on_a_raw_context(void) {
    struct rpc_context* rpc = rpc_init_context();
    int calls = 0;
    CHECK(mount_getexports_async(rpc, "127.0.0.1", on_exports, &calls) == 0);
    for (const time_t end = patience(); calls == 0 && time(NULL) < end;) {
        struct pollfd wanted = {rpc_get_fd(rpc), (short)rpc_which_events(rpc), 0};
        CHECK(poll(&wanted, 1, 60000) == 1 && rpc_service(rpc, wanted.revents) == 0);
    }
    CHECK(calls == 1);
    rpc_destroy_context(rpc);
}

static void act_as_another_user(void) {
    struct nfs_context* other = nfs_init_context();
    nfs_set_auth(other, libnfs_authunix_create("host", 1234, 5678, 0, NULL));
    CHECK(mount_on(other) == 0);
    struct nfs_stat_64 status;
    CHECK(nfs_mkdir(other, "/theirs") == 0 && nfs_stat64(other, "/theirs", &status) == 0);
    CHECK(status.nfs_uid == 1234 && status.nfs_gid == 5678);
    CHECK(nfs_close(nfs, open_in(nfs, "/roots", 0)) == 0 && nfs_access2(other, "/roots") == R_OK);
    nfs_set_uid(other, 99);
    CHECK(nfs_rmdir(other, "/theirs") == -EOPNOTSUPP && strstr(nfs_get_error(other), "after the mount"));
    nfs_set_uid(other, 1234);
    CHECK(nfs_rmdir(other, "/theirs") == 0);
    nfs_destroy_context(other);
}

static void refuse(void) {
    struct nfs_context* fresh = nfs_init_context();
    struct Reply reply = {0};
    CHECK(nfs_get_fd(fresh) == -1 && nfs_service(fresh, 0) == 0);
    CHECK(nfs_mkdir_async(fresh, "/early", on_reply, &reply) == -ENOTCONN && reply.calls == 0);
    CHECK(nfs_mount(fresh, NULL, "/export") == -EINVAL && nfs_set_version(fresh, 2) == -1);
    nfs_set_interface(fresh, "lo");
    CHECK(mount_on(fresh) == -EOPNOTSUPP && strstr(nfs_get_error(fresh), "localports"));
    nfs_set_interface(fresh, NULL);
    uint32_t groups[] = {7, 8};
    nfs_set_auth(fresh, libnfs_authunix_create("host", 1, 2, 2, groups));
    CHECK(mount_on(fresh) == -EOPNOTSUPP && strstr(nfs_get_error(fresh), "groups"));
    nfs_set_auth(fresh, libnfs_authunix_create_default());
#ifdef LIBNFS_API_V2
    nfs_set_security(fresh, RPC_SEC_KRB5P);
    CHECK(mount_on(fresh) < 0 && strstr(nfs_get_error(fresh), "sec=krb5"));
    CHECK(rpc_nfs3_null_task(nfs_get_rpc_context(fresh), on_exports, NULL) == NULL);
#else
    CHECK(rpc_nfs3_null_async(nfs_get_rpc_context(fresh), on_exports, NULL) == -1);
#endif
    CHECK(errno == ENOSYS && strstr(nfs_get_error(fresh), "rpc_nfs3_null_") && nfs_queue_length(fresh) == 0);
    nfs_destroy_context(fresh);

    CHECK(nfs_unlink(nfs, NULL) == -EINVAL && nfs_fsync(nfs, NULL) == -EBADF);
    CHECK(nfs_stat64(nfs, "/", NULL) == -EINVAL && nfs_rename(nfs, "/a", NULL) == -EINVAL);
    CHECK(nfs_unlink_async(nfs, "/absent", on_reply, &reply) == 0 && await(nfs, &reply) == -ENOENT);
    CHECK(strstr(reply.data, "absent") && strstr(nfs_get_error(nfs), "absent"));
}

static void lock(void) {
    struct nfs_context* other = nfs_init_context();
    CHECK(mount_on(other) == 0);
    struct nfsfh* mine = open_in(nfs, "/locked", 0);
    struct nfsfh* theirs = open_in(other, "/locked", 0);
    CHECK(nfs_lseek(nfs, mine, 10, SEEK_SET, NULL) == 0 && nfs_lockf(nfs, mine, NFS4_F_LOCK, 10) == 0);
    CHECK(nfs_lockf(other, theirs, NFS4_F_TEST, 10) == 0 &&
          nfs_lockf(other, theirs, NFS4_F_TEST, 11) == -EAGAIN);
    CHECK(nfs_lockf(other, theirs, NFS4_F_TLOCK, 0) == -EAGAIN);
    struct nfs4_flock range = {.l_type = F_RDLCK, .l_whence = SEEK_END, .l_start = 19, .l_len = 5};
    CHECK(nfs_fcntl(other, theirs, NFS4_F_SETLK, &range) == -EAGAIN);

    struct Reply granted = {0};
    CHECK(nfs_fcntl_async(other, theirs, NFS4_F_SETLKW, &range, on_reply, &granted) == 0);
    CHECK(nfs_fsync(other, theirs) == 0 && granted.calls == 0);
    CHECK(nfs_lockf(nfs, mine, NFS4_F_ULOCK, 10) == 0 && await(other, &granted) == 0);

    struct Reply abandoned = {0};
    CHECK(nfs_lockf_async(nfs, mine, NFS4_F_LOCK, 0, on_reply, &abandoned) == 0);
    CHECK(nfs_close(nfs, mine) == 0 && await(nfs, &abandoned) == -ECANCELED);
    nfs_destroy_context(other);
}

static int is_in(const char* folder) {
    const char* working = NULL;
    nfs_getcwd(nfs, &working);
    return strcmp(working, folder) == 0;
}

/* The test makes `deep` a link to p/q, and `up_folder` one that leads out. */
static void follow_links(void) {
    struct Reply reply = {0};
    CHECK(nfs_chdir(nfs, "/deep") == 0 && is_in("/p/q"));
    CHECK(nfs_chdir(nfs, "..") == 0 && is_in("/p"));
    CHECK(nfs_chdir_async(nfs, "/deep/..", on_reply, &reply) == 0 && await(nfs, &reply) == 0 && is_in("/p"));
    CHECK(nfs_chdir(nfs, "f") == -ENOTDIR && nfs_chdir(nfs, "/up_folder") == -EXDEV && is_in("/p"));
    CHECK(nfs_access(nfs, "../own", R_OK) == 0 && nfs_unlink(nfs, "../../own") == -EXDEV);
    CHECK(nfs_rename(nfs, "/own", "/../moved") == -EXDEV && strstr(nfs_get_error(nfs), "mounted folder"));
}

/* The test looks for the data on the server. */
static void exit_without_closing(void) {
    struct nfsfh* file = open_in(nfs, "/left-open", 0);
    CHECK(WRITE(nfs, file, "last ", 5) == 5);
    (void)fflush(stdout);
    const pid_t child = fork();
    if (child == 0) exit(WRITE(nfs, file, "child", 5) == -EBADF ? 0 : 1); /* NOLINT(concurrency-mt-unsafe) */
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    CHECK(WRITE(nfs, file, "words", 5) == 5);
    puts(__func__);
    (void)fflush(stdout);
    _exit(0);
}

/* Likewise. */
static void append_in_turn(void) {
    struct nfs_context* other = nfs_init_context();
    CHECK(mount_on(other) == 0);
    struct nfsfh* mine = open_in(nfs, "/appended", O_APPEND);
    struct nfsfh* theirs = open_in(other, "/appended", O_APPEND);
    for (int round = 0; round < 3; ++round)
        CHECK(WRITE(nfs, mine, "A", 1) == 1 && WRITE(other, theirs, "B", 1) == 1);
    nfs_destroy_context(other);
}

/* The test holds the server's replies to READ. */
static void time_out(void) {
    struct nfsfh* file = open_in(nfs, "/silent", 0);
    struct Reply reply = {0};
    nfs_set_timeout(nfs, 200);
    CHECK(nfs_get_timeout(nfs) == 200 && PREAD_ASYNC(nfs, file, memory, piece, 0, on_reply, &reply) == 0);
    const int descriptor = nfs_get_fd(nfs);
    CHECK(await(nfs, &reply) == -ETIMEDOUT);
    nfs_set_timeout(nfs, -1);
    CHECK(nfs_close(nfs, file) == 0 && nfs_get_fd(nfs) == descriptor);
}

int main(int count, char** arguments) {
#define SCENARIO(name) {#name, name}
    const struct {
        const char* name;
        void (*run)(void);
    } scenarios[] = {SCENARIO(close_with_writes_in_flight),
                     SCENARIO(keep_order),
                     SCENARIO(truncate_between_writes),
                     SCENARIO(sync_beside_a_stream),
                     SCENARIO(read_more_than_one_call_holds),
                     SCENARIO(destroy_with_writes_in_flight),
                     SCENARIO(block_inside_a_callback),
                     SCENARIO(share_among_threads),
                     SCENARIO(mount_again),
                     SCENARIO(list_exports_on_a_raw_context),
                     SCENARIO(act_as_another_user),
                     SCENARIO(refuse),
                     SCENARIO(lock),
                     SCENARIO(append_in_turn),
                     SCENARIO(follow_links),
                     SCENARIO(exit_without_closing),
                     SCENARIO(time_out)};
    CHECK(count > 2);
    location = arguments[1];
    CHECK(mount_on(nfs = nfs_init_context()) == 0);
    for (int argument = 2; argument < count; ++argument) {
        for (size_t index = 0; index < sizeof scenarios / sizeof *scenarios; ++index) {
            if (strcmp(scenarios[index].name, arguments[argument]) != 0) continue;
            scenarios[index].run();
            puts(scenarios[index].name);
        }
    }
    nfs_destroy_context(nfs);
    return 0;
}
