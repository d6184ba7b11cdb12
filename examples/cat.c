/* cat URL PATH...: writes files of an export to standard output, with the blocking functions. */
#include <fcntl.h>
#include <nfsrdma/nfsrdma.h>
#include <stdio.h>

static char block[1 << 20];

/* The library's message names the path, and lasts only until this thread's next call. */
static int complain(void) {
    (void)fprintf(stderr, "cat: %s\n", nfsrdma_error());
    return 1;
}

static int print_file(nfsrdma_client* client, const char* path) {
    nfsrdma_file* file = NULL;
    if (nfsrdma_open(client, path, O_RDONLY, 0, &file) < 0) return complain();

    int status = 0;
    for (uint64_t offset = 0;; offset += sizeof block) {
        const ssize_t count = nfsrdma_pread(file, block, sizeof block, offset);
        if (count < 0) status = complain();
        /* Only the end of the file makes a read short. */
        if (count < 0 || fwrite(block, 1, (size_t)count, stdout) < sizeof block) break;
    }
    return nfsrdma_close(file) < 0 ? complain() : status;
}

int main(int argc, char** argv) {
    if (argc < 3) {
        (void)fputs("usage: cat nfs://SERVER/EXPORT PATH...\n", stderr);
        return 2;
    }
    nfsrdma_client* client = NULL;
    if (nfsrdma_connect(argv[1], NULL, &client) < 0) return complain();

    int status = 0;
    for (int i = 2; i < argc && !ferror(stdout); ++i) status |= print_file(client, argv[i]);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        perror("cat: standard output");
        status = 1;
    }
    return nfsrdma_disconnect(client) < 0 ? complain() : status;
}
