// The families of calls. Each episode takes some of them, so that rare calls meet often.
#pragma once

#include <array>
#include <bitset>
#include <string_view>

namespace nfsrdma::differential {

enum class Family {
    basics,
    several_users,
    modes,
    owners,
    set_id,
    umasks,
    times,
    far_times,
    symlinks,
    links,
    special_files,
    rename_flags,
    chdir,
    direct,
    path_descriptors,
    tmpfile,
    reopening,
    holes,
    copies,
    fallocate,
    xattrs,
    posix_acls,
    nfs4_acls,
    acl_umask,
    locks,
    ofd_locks,
    flocks,
    mappings,
    direct_mappings,
    times_over_stores,
    other_client,
};

struct FamilyEntry {
    std::string_view name;
    size_t percent; // of episodes
    std::string_view meaning;
};

// In the order of `Family`.
inline constexpr auto families = std::to_array<FamilyEntry>({
    {"basics", 100, "open, read, write, truncate, stat, mkdir, rename, remove and list"},
    {"users", 80, "four users in place of one"},
    {"modes", 60, "chmod, and modes that shut users out"},
    {"owners", 50, "chown"},
    {"set-id", 40, "set-id and sticky bits"},
    {"umasks", 50, "umask"},
    {"times", 50, "utimensat"},
    {"far-times", 30, "times before 1970 and after 2106"},
    {"symlinks", 50, "symlink and readlink"},
    {"links", 50, "hard links"},
    {"special-files", 30, "mknod"},
    {"rename-flags", 30, "renameat2's flags"},
    {"chdir", 30, "chdir and getcwd"},
    {"direct", 30, "O_DIRECT"},
    {"path-descriptors", 40, "O_PATH"},
    {"tmpfile", 15, "O_TMPFILE"},
    {"reopening", 40, "opening through /proc"},
    {"holes", 40, "SEEK_DATA and SEEK_HOLE"},
    {"copies", 40, "copy_file_range and sendfile"},
    {"fallocate", 40, "fallocate"},
    {"xattrs", 40, "user xattrs"},
    {"posix-acls", 30, "POSIX ACLs"},
    {"nfs4-acls", 30, "NFSv4 ACLs"},
    {"acl-umask", 80, "umasks together with ACLs"},
    {"locks", 40, "fcntl locks"},
    {"ofd-locks", 30, "OFD locks"},
    {"flocks", 30, "flock"},
    {"mappings", 40, "mmap and msync"},
    {"direct-mappings", 60, "mmap of a file opened with O_DIRECT"},
    {"times-over-stores", 60, "setting times between a store to a mapping and its msync"},
    {"other-client", 40, "changes made on the server"},
});
static_assert(families.size() == static_cast<size_t>(Family::other_client) + 1);

using Families = std::bitset<families.size()>;

} // namespace nfsrdma::differential
