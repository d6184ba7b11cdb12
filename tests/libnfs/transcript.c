/* transcript URL blocking|async: goes through libnfs's high-level API in an empty folder, and prints every
 * result that should not depend on whose libnfs it is. */
#include <inttypes.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <utime.h>

#include "support.h"

static struct nfs_context* nfs;
static int blocks;
static struct Reply reply;

static void expect(void* copy, size_t size) {
    reply = (struct Reply){.copy = copy, .size = size};
}

static int finish(int started) {
    return started < 0 ? started : await(nfs, &reply);
}

static int finish_handle(int started, void* handle) {
    const int status = finish(started);
    if (status == 0) memcpy(handle, (const void*)&reply.data, sizeof reply.data);
    return status;
}

static int show(const char* call, int status) {
    printf("%s = %d\n", call, status);
    return status;
}

/* Each runs the form that was asked for: with no output, with a structure, and with a handle. */
#define ASYNC(name, ...) name##_async(nfs, __VA_ARGS__, on_reply, &reply)
#define DO(name, ...)                \
    show(#name "(" #__VA_ARGS__ ")", \
         blocks ? name(nfs, __VA_ARGS__) : (expect(NULL, 0), finish(ASYNC(name, __VA_ARGS__))))
#define GET(output, name, ...)                      \
    show(#name "(" #__VA_ARGS__ ")",                \
         blocks ? name(nfs, __VA_ARGS__, &(output)) \
                : (expect(&(output), sizeof(output)), finish(ASYNC(name, __VA_ARGS__))))
#define OPEN(handle, name, ...)                     \
    show(#name "(" #__VA_ARGS__ ")",                \
         blocks ? name(nfs, __VA_ARGS__, &(handle)) \
                : (expect(NULL, 0), finish_handle(ASYNC(name, __VA_ARGS__), (void*)&(handle))))
#define MOVE(NAME, copy, ...)                                                               \
    show(#NAME "(" #__VA_ARGS__ ")", blocks ? NAME(nfs, __VA_ARGS__)                        \
                                            : (expect(DATA_IN_CALLBACK ? (copy) : NULL, 0), \
                                               finish(NAME##_ASYNC(nfs, __VA_ARGS__, on_reply, &reply))))

static void show_status(const struct nfs_stat_64* status) {
    printf("  mode %" PRIo64 " links %" PRIu64 " owner %" PRIu64 ":%" PRIu64 " size %" PRIu64
           " block %" PRIu64 "\n",
           status->nfs_mode, status->nfs_nlink, status->nfs_uid, status->nfs_gid,
           S_ISDIR(status->nfs_mode) ? 0 : status->nfs_size, status->nfs_blksize);
    CHECK(status->nfs_blocks == (status->nfs_used + 511) / 512);
}

static struct nfs_stat_64 look_at(const char* path) {
    struct nfs_stat_64 status = {0};
    printf("%s: ", path);
    if (GET(status, nfs_lstat64, path) == 0) show_status(&status);
    return status;
}

static void show_times(const char* path) {
    const struct nfs_stat_64 status = look_at(path);
    printf("  times %" PRIu64 ".%09" PRIu64 " %" PRIu64 ".%09" PRIu64 "\n", status.nfs_atime,
           status.nfs_atime_nsec, status.nfs_mtime, status.nfs_mtime_nsec);
}

static void seek(struct nfsfh* file, int64_t offset, int whence) {
    uint64_t position = 0;
    if (GET(position, nfs_lseek, file, offset, whence) == 0) printf("  at %" PRIu64 "\n", position);
}

static void parse_urls(void) {
    const char* urls[] = {"nfs://server/a/b/c",
                          "nfs://server/a/b/",
                          "nfs://server/a",
                          "nfs://server/",
                          "nfs://server",
                          "nfs://",
                          "nfs:///a/b",
                          "http://server/a/b",
                          "nfs://server/a/b?uid=5&gid=6",
                          "nfs://server/a%20b/c%41 d"};
    struct nfs_url* (*parsers[])(struct nfs_context*, const char*) = {nfs_parse_url_full, nfs_parse_url_dir,
                                                                      nfs_parse_url_incomplete};
    struct nfs_context* scratch = nfs_init_context();
    for (size_t index = 0; index < sizeof urls / sizeof *urls * 3; ++index) {
        struct nfs_url* url = parsers[index % 3](scratch, urls[index / 3]);
        printf("%s as %zu:", urls[index / 3], index % 3);
        if (url != NULL) printf(" %s|%s|%s", url->server ?: "-", url->path ?: "-", url->file ?: "-");
        printf("\n");
        if (url != NULL) nfs_destroy_url(url);
    }
    nfs_destroy_context(scratch);
}

static void read_and_write(void) {
    struct nfsfh* file = NULL;
    char text[64] = {0};
    OPEN(file, nfs_open, "/absent", O_RDONLY);
    CHECK(OPEN(file, nfs_open, "/file", O_RDWR | O_CREAT) == 0);
    MOVE(WRITE, NULL, file, "hello ", 6);
    MOVE(WRITE, NULL, file, "world", 5);
    seek(file, 0, SEEK_CUR);
    seek(file, -5, SEEK_END);
    MOVE(READ, text, file, text, 3);
    MOVE(READ, text + 3, file, text + 3, 30);
    MOVE(READ, text, file, text, 30);
    printf("  %s\n", text);
    seek(file, -100, SEEK_CUR);
    seek(file, -1, SEEK_SET);
    seek(file, 1, SEEK_SET);
    MOVE(PWRITE, NULL, file, "J", 1, 0);
    MOVE(PREAD, text, file, text, sizeof text, 0);
    printf("  %s\n", text);
    MOVE(PREAD, text, file, text, 10, 1000);
    seek(file, 0, SEEK_CUR);
    DO(nfs_fsync, file);
    DO(nfs_ftruncate, file, 5);
    DO(nfs_fchmod, file, 0640);
    DO(nfs_fchown, file, 12, 34);
    struct nfs_stat_64 wide = {0};
    GET(wide, nfs_fstat64, file);
    show_status(&wide);
    struct stat plain = {0};
    GET(plain, nfs_fstat, file);
    printf("  mode %o size %ld\n", plain.st_mode, (long)plain.st_size);
    CHECK(plain.st_ino == wide.nfs_ino && (uint64_t)plain.st_mtime == wide.nfs_mtime);
    DO(nfs_close, file);

    CHECK(OPEN(file, nfs_open, "/file", O_WRONLY | O_APPEND) == 0);
    MOVE(WRITE, NULL, file, " again", 6);
    seek(file, 0, SEEK_SET);
    MOVE(WRITE, NULL, file, "!", 1);
    DO(nfs_close, file);
    CHECK(OPEN(file, nfs_open, "/file", O_RDONLY | O_TRUNC) == 0);
    MOVE(READ, text, file, text, sizeof text);
    printf("  %s\n", text);
    DO(nfs_close, file);
}

static void create(void) {
    struct nfsfh* file = NULL;
    printf("umask %o\n", nfs_umask(nfs, 027));
    CHECK(OPEN(file, nfs_open, "/masked", O_WRONLY | O_CREAT) == 0);
    DO(nfs_close, file);
    look_at("/masked");
    CHECK(OPEN(file, nfs_open2, "/exact", O_WRONLY | O_CREAT | O_EXCL, 0666) == 0);
    MOVE(WRITE, NULL, file, "data", 4);
    DO(nfs_close, file);
    look_at("/exact");
    OPEN(file, nfs_open2, "/exact", O_WRONLY | O_CREAT | O_EXCL, 0666);
    CHECK(OPEN(file, nfs_open, "/exact", O_WRONLY | O_TRUNC) == 0);
    DO(nfs_close, file);
    look_at("/exact");
    for (int round = 0; round < 2; ++round) {
        CHECK(OPEN(file, nfs_creat, "/created", 0666) == 0);
        struct nfs_stat_64 status = {0};
        GET(status, nfs_fstat64, file);
        printf("  created with mode %" PRIo64 " and %" PRIu64 " bytes\n", status.nfs_mode, status.nfs_size);
        MOVE(WRITE, NULL, file, "data", 4);
        DO(nfs_close, file);
    }
#ifndef LIBNFS_API_V2
    OPEN(file, nfs_create, "/created", O_WRONLY | O_EXCL, 0666);
    CHECK(OPEN(file, nfs_create, "/created", O_WRONLY | O_TRUNC, 0666) == 0);
    DO(nfs_close, file);
    look_at("/created");
#endif
}

static void change_names(void) {
    DO(nfs_mkdir, "/folder");
    DO(nfs_mkdir, "/folder");
    DO(nfs_mkdir2, "/folder/inner", 0777);
    look_at("/folder");
    look_at("/folder/inner");
    DO(nfs_mknod, "/device", S_IFCHR | 0600, (int)makedev(1, 3));
    printf("  device %" PRIx64 "\n", look_at("/device").nfs_rdev);
    DO(nfs_symlink, "file", "/link");
    DO(nfs_link, "/file", "/folder/twin");
    DO(nfs_rename, "/folder/twin", "/folder/it's \"a\"\n\xff name");
    DO(nfs_rename, "/absent", "/other");
    DO(nfs_rmdir, "/folder");
    DO(nfs_unlink, "/masked");
    DO(nfs_unlink, "/masked");
    look_at("/link");
    look_at("/file/below");
    struct nfs_stat_64 followed = {0};
    GET(followed, nfs_stat64, "/link");
    show_status(&followed);
    struct stat plain = {0};
    GET(plain, nfs_stat, "/link");
    printf("  mode %o size %ld\n", plain.st_mode, (long)plain.st_size);

    char target[16] = {0};
    char* allocated = NULL;
    expect(target, SIZE_MAX);
    show("readlink",
         blocks ? nfs_readlink(nfs, "/link", target, sizeof target) : finish(ASYNC(nfs_readlink, "/link")));
    show("short readlink", nfs_readlink(nfs, "/link", target, 3));
    show("readlink2", nfs_readlink2(nfs, "/link", &allocated));
    printf("  %s %s\n", target, allocated);
    free(allocated);

    const char* folder = NULL;
    DO(nfs_chdir, "folder/./inner/..");
    DO(nfs_chdir, "absent");
    nfs_getcwd(nfs, &folder);
    printf("  in %s\n", folder);
    look_at("inner");
    look_at("../file");
    DO(nfs_rename, "inner", "moved");
    DO(nfs_rmdir, "/folder/moved");
    DO(nfs_chdir, "/");
}

static void change_attributes(void) {
    DO(nfs_chmod, "/link", 0604);
    DO(nfs_chown, "/link", 56, 78);
    DO(nfs_lchown, "/link", 90, 91);
    DO(nfs_truncate, "/file", 3);
    look_at("/link");
    look_at("/file");
    DO(nfs_lchmod, "/file", 0644);
    DO(nfs_chown, "/file", -1, 5);
    struct timeval times[] = {{1000000000, 1234}, {1100000000, 999999}};
    DO(nfs_utimes, "/link", times);
    show_times("/file");
    struct utimbuf seconds = {1200000000, 1300000000};
    DO(nfs_utime, "/file", &seconds);
    DO(nfs_lutimes, "/link", times);
    show_times("/file");
    DO(nfs_utimes, "/file", NULL);
    CHECK(look_at("/file").nfs_mtime > 1300000000);
    DO(nfs_access, "/file", R_OK | W_OK);
    DO(nfs_access, "/absent", R_OK);
    DO(nfs_access2, "/folder");
    DO(nfs_access2, "/absent");

    struct statvfs plain = {0};
    struct nfs_statvfs_64 wide = {0};
    GET(plain, nfs_statvfs, "/");
    GET(wide, nfs_statvfs64, "/");
    printf("  %lu blocks of %lu, %" PRIu64 " files\n", (unsigned long)plain.f_blocks, plain.f_frsize,
           wide.f_files);
    CHECK(wide.f_blocks == plain.f_blocks && wide.f_bavail <= wide.f_blocks);
}

static int by_name(const void* first, const void* second) {
    return strcmp(((const struct nfsdirent*)first)->name, ((const struct nfsdirent*)second)->name);
}

static void list(const char* path) {
    struct nfsdir* directory = NULL;
    if (OPEN(directory, nfs_opendir, path) != 0) return;
    struct nfsdirent entries[32];
    long positions[32];
    size_t count = 0;
    for (; count < 32; ++count) {
        positions[count] = nfs_telldir(nfs, directory);
        const struct nfsdirent* entry = nfs_readdir(nfs, directory);
        if (entry == NULL) break;
        entries[count] = *entry;
    }
    CHECK(count > 0 && count < 32);
    printf("  the end is at %ld\n", nfs_telldir(nfs, directory));
    int returns = 1;
    for (size_t index = count; index-- > 0;) {
        nfs_seekdir(nfs, directory, positions[index]);
        const struct nfsdirent* entry = nfs_readdir(nfs, directory);
        returns = returns && entry != NULL && strcmp(entry->name, entries[index].name) == 0;
    }
    printf("  seekdir %s\n", returns ? "returns" : "strays");
    nfs_rewinddir(nfs, directory);
    CHECK(nfs_readdir(nfs, directory)->inode == entries[0].inode);
    qsort(entries, count, sizeof *entries, by_name);
    for (const struct nfsdirent* entry = entries; entry < entries + count; ++entry) {
        printf("  %s: type %u", entry->name, entry->type);
        /* Above the mount, .. is the server's folder for one and the mounted folder for the other. */
        if (strcmp(entry->name, "..") != 0)
            printf(" mode %o owner %u:%u links %u", entry->mode, entry->uid, entry->gid, entry->nlink);
        if (!S_ISDIR(entry->mode)) printf(" size %" PRIu64 " device %" PRIx64, entry->size, entry->rdev);
        printf("\n");
    }
    nfs_closedir(nfs, directory);
}

int main(int count, char** arguments) {
    CHECK(count == 3);
    blocks = strcmp(arguments[2], "blocking") == 0;
    parse_urls();
    nfs = nfs_init_context();
    nfs_set_dircache(nfs, 0);
    struct nfs_url* url = nfs_parse_url_dir(nfs, arguments[1]);
    struct exportnode* exported = mount_getexports(url->server);
    for (const struct exportnode* each = exported; each != NULL; each = each->ex_next)
        printf("%s\n", each->ex_dir);
    mount_free_export_list(exported);
    CHECK(DO(nfs_mount, url->server, url->path) == 0);
    nfs_destroy_url(url);
    CHECK(nfs_get_readmax(nfs) >= 4096 && nfs_get_writemax(nfs) >= 4096);

    read_and_write();
    create();
    change_names();
    change_attributes();
    list("");
    list("/folder");
    list("/absent");
    list("/file");
    printf("%d pending\n", nfs_queue_length(nfs));
    show("umount", nfs_umount(nfs));
    nfs_destroy_context(nfs);
    return 0;
}
