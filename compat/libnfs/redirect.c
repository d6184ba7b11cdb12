/* Makes the dynamic loader take libnfs from this module's folder: see rtld-audit(7).
 *
 * LD_LIBRARY_PATH would lose to a program's DT_RPATH. LD_PRELOAD would have to choose one soname for every
 * process, since all have the same symbols. This sees each request, dlopen's too, with the soname in it. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): it is how glibc is asked. */
#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char replacement[PATH_MAX];

static const char* after(const char* text, const char* prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

/* What follows ".so" in a name of libnfs, or NULL for another library. Python's wheels add a hash to the
 * name. */
static const char* version_in(const char* path) {
    const char* slash = strrchr(path, '/');
    const char* rest = after(slash != NULL ? slash + 1 : path, "libnfs");
    if (rest != NULL && *rest == '-') rest += 1 + strspn(rest + 1, "0123456789abcdef");
    if (rest != NULL) rest = after(rest, ".so");
    return rest != NULL && (*rest == '\0' || *rest == '.') ? rest : NULL;
}

unsigned la_version(unsigned version) {
    return version < LAV_CURRENT ? version : LAV_CURRENT;
}

char* la_objsearch(const char* name, uintptr_t* cookie, unsigned flag) {
    (void)cookie;
    const char* version = flag == LA_SER_ORIG ? version_in(name) : NULL;
    if (version == NULL) return (char*)name;

    /* conda-forge's soname is the whole of 16.2.0. */
    const long major = *version == '.' ? strtol(version + 1, NULL, 10) : 0;
    if (major != 13 && major != 14 && major != 16) {
        (void)fprintf(
            stderr,
            "nfsrdma: the program asks for libnfs.so%.*s, but only libnfs.so.13, .14 and .16 can be "
            "replaced\n",
            (int)strspn(version, ".0123456789"), version);
        return NULL;
    }
    Dl_info self;
    const char* slash = dladdr(replacement, &self) != 0 ? strrchr(self.dli_fname, '/') : NULL;
    if (slash == NULL || snprintf(replacement, sizeof replacement, "%.*s/libnfs.so.%ld",
                                  (int)(slash - self.dli_fname), self.dli_fname, major) >= PATH_MAX) {
        (void)fputs("nfsrdma: LD_AUDIT must name redirect.so by its whole path\n", stderr);
        return NULL;
    }
    return replacement;
}
