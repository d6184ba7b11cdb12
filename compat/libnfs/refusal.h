/* How the parts of libnfs that are not provided fail. The script `refusals` writes their list. */
#ifndef NFSRDMA_LIBNFS_REFUSAL_H
#define NFSRDMA_LIBNFS_REFUSAL_H

#ifdef __cplusplus
extern "C"
#endif
    /* Sets errno and the message of `context`, which may be NULL, and says so once on standard error. */
    void
    nfsrdma_libnfs_refuse(const char* function, void* context, int* has_warned);

/* A caller's further arguments go unread, and an int, a pointer and a boolean all return in one register.
 * `context` is `first`, or 0 for a function that takes none. */
#define REFUSE(name, context, result)                               \
    __attribute__((visibility("default"))) long name(void* first) { \
        static int has_warned;                                      \
        (void)first;                                                \
        nfsrdma_libnfs_refuse(#name, context, &has_warned);         \
        return (long)(result);                                      \
    }

#endif
