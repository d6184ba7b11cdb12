/* epoll-reader URL PATH: writes a file to standard output from an event loop. Several reads are in flight,
 * into registered memory, where an RDMA device places the data with no copy. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <nfsrdma/nfsrdma.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <unistd.h>

enum { depth = 4, block_size = 1 << 20 };

struct Slot {
    char* block;
    bool is_busy; /* the block is the library's */
    int64_t result;
};

/* Static, because reads that are in flight at the end complete inside nfsrdma_disconnect(). */
static struct Slot slots[depth];
static bool has_failed;

static void complain(void) {
    if (!has_failed) (void)fprintf(stderr, "epoll-reader: %s\n", nfsrdma_error());
    has_failed = true;
}

static void complain_of_system(const char* subject) {
    perror(subject);
    has_failed = true;
}

static void on_read(int64_t result, void* user_data) {
    struct Slot* slot = user_data;
    slot->is_busy = false;
    slot->result = result;
    if (result < 0) complain();
}

static void start_read(nfsrdma_file* file, uint64_t index) {
    struct Slot* slot = &slots[index % depth];
    slot->is_busy = true;
    if (nfsrdma_pread_async(file, slot->block, block_size, index * block_size, on_read, slot) < 0) complain();
}

/* Reads end in any order, so it waits for the one whose turn it is. */
static void print_in_order(nfsrdma_client* client, nfsrdma_file* file, int poller) {
    for (uint64_t next = 0; !has_failed;) {
        const struct Slot* slot = &slots[next % depth];
        if (slot->is_busy) {
            struct epoll_event event;
            if (epoll_wait(poller, &event, 1, -1) < 0 && errno != EINTR) complain_of_system("epoll_wait");
            if (nfsrdma_service(client, 0) < 0) complain();
            continue;
        }
        if (fwrite(slot->block, 1, (size_t)slot->result, stdout) < block_size) break;
        start_read(file, next++ + depth);
    }
    if (fflush(stdout) != 0 || ferror(stdout)) complain_of_system("epoll-reader: standard output");
}

static void print_file(nfsrdma_client* client, const char* path, int poller) {
    nfsrdma_file* file = NULL;
    void* memory = NULL;
    struct epoll_event readable = {.events = EPOLLIN};
    const int fd = nfsrdma_fd(client);
    if (fd < 0 || nfsrdma_alloc(client, (size_t)depth * block_size, &memory) < 0 ||
        nfsrdma_open(client, path, O_RDONLY, 0, &file) < 0) {
        complain();
    } else if (epoll_ctl(poller, EPOLL_CTL_ADD, fd, &readable) != 0) {
        complain_of_system("epoll_ctl");
    } else {
        nfsrdma_begin_batch(client);
        for (size_t index = 0; index < depth; ++index) {
            slots[index].block = (char*)memory + index * block_size;
            start_read(file, index);
        }
        nfsrdma_end_batch(client);
        print_in_order(client, file, poller);
    }
}

int main(int argc, char** argv) {
    if (argc != 3) {
        (void)fputs("usage: epoll-reader nfs://SERVER/EXPORT PATH\n", stderr);
        return 2;
    }
    const int poller = epoll_create1(EPOLL_CLOEXEC);
    if (poller < 0) {
        perror("epoll_create1");
        return 1;
    }
    nfsrdma_client* client = NULL;
    if (nfsrdma_connect(argv[1], NULL, &client) < 0) {
        complain();
        return 1;
    }
    print_file(client, argv[2], poller);

    uint64_t copied = 0;
    if (!has_failed && nfsrdma_counter(client, "copied_bytes", &copied) == 0)
        (void)fprintf(stderr, "%" PRIu64 " bytes were copied\n", copied);
    /* This also closes the file and frees the memory. */
    if (nfsrdma_disconnect(client) < 0) complain();
    close(poller);
    return has_failed;
}
