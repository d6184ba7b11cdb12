#include "tests/differential/known.hpp"

#include <algorithm>
#include <cerrno>
#include <regex>

namespace nfsrdma::differential {
namespace {

struct Known {
    bool (*matches)(const Difference&);
    std::string_view reason;
};

bool is_among(const Difference& difference, std::initializer_list<std::string_view> kinds) {
    return std::ranges::count(kinds, difference.kind) > 0;
}

bool mentions(const Difference& difference, std::string_view flag) {
    return difference.call.find(flag) != std::string::npos;
}

constexpr auto table = std::to_array<Known>({
    {[](const Difference& it) {
         return is_among(it, {"unlink", "rmdir", "rename", "renameat2"}) &&
                (it.ours.error == EISDIR || it.ours.error == ENOTDIR) &&
                (it.kernels.error == EACCES || it.kernels.error == EPERM);
     },
     "a removal of the wrong type, without the right to it: may_delete refuses the type before any request, "
     "and fuse_permission does not ask the daemon"},
    {[](const Difference& it) {
         return is_among(it, {"open", "open O_CREAT", "reopen"}) && mentions(it, "O_NOATIME") &&
                it.ours.error == EPERM && it.kernels.error == EACCES;
     },
     "O_NOATIME on another's file, without the right to open it: may_open refuses the flag before OPEN is "
     "sent"},
    {[](const Difference& it) { return mentions(it, "O_APPEND|O_DIRECT") && it.kernels.error == EINVAL; },
     "O_APPEND with O_DIRECT: FUSE sends no request for F_SETFL, so the two must work together"},
    {[](const Difference& it) {
         return it.kind == "link" && it.follows_silly_rename && it.ours.error == ENOENT &&
                std::regex_search(it.call, std::regex("link\\(fd\\d,"));
     },
     "a link to a removed file that is open: fuse_entry_unlinked lowers the count, and vfs_link refuses 0"},
    {[](const Difference& it) { return mentions(it, "(guarded dots)") && it.kernels.error == EACCES; },
     "a dot or two in a directory that the caller may not search: the walk sends no request for them, "
     "and fuse_permission does not ask the daemon"},
    {[](const Difference& it) {
         const std::string type = it.kernels.fact("type");
         return it.kind == "open O_PATH" && it.ours.error == EACCES && !type.empty() && type != "file" &&
                type != "directory" && type != "symlink";
     },
     "O_PATH of a special file that the caller may not use: the kernel would open it again with no request"},
    {[](const Difference& it) {
         return is_among(it, {"set POSIX ACL", "remove POSIX ACL"}) && it.kernels.error == EOPNOTSUPP &&
                (it.ours.error == EPERM || it.ours.error == EINVAL || mentions(it, "posix_acl_default"));
     },
     "a POSIX ACL on NFSv4: set_posix_acl checks the owner, the type and the entries before any request"},
    {[](const Difference& it) { return mentions(it, "(held past a guard)") && it.kernels.error == EACCES; },
     "a path through a closed directory, to where the caller holds something: a refused lookup would mark a "
     "working directory as deleted, and the next request does not say which way it came"},
    {[](const Difference& it) { return mentions(it, "(O_PATH past a guard)") && it.ours.error == EACCES; },
     "an O_PATH descriptor below a directory that was closed later: the kernel makes one with no request"},
    {[](const Difference& it) {
         const bool changes_nothing = it.ours.error != 0 || it.kind == "open O_PATH" ||
                                      std::regex_search(it.call, std::regex(R"(rename\((.+), \1, 0\))"));
         return mentions(it, "(entered past a guard)") && it.kernels.error == EACCES && changes_nothing;
     },
     "a call that the kernel answers by itself, on another's working directory inside a closed one: its "
     "lookup cannot be refused, and no other request comes"},
    {[](const Difference& it) {
         return is_among(it, {"rmdir", "rename", "renameat2"}) && it.follows_silly_rename &&
                it.ours.error == 0 && it.kernels.error == ENOTEMPTY;
     },
     "a directory from which one of an open file's links was removed: OPEN does not say by which name"},
    {[](const Difference& it) {
         const bool creates_with_slash =
             it.kind == "open O_CREAT" && it.ours.error == EISDIR && mentions(it, "/\"");
         return (is_among(it, {"rename", "renameat2"}) || creates_with_slash) && it.ours.error != 0 &&
                it.kernels.error == EACCES;
     },
     "a call with two faults, one a directory that the caller may not search: no request is sent for that "
     "before the other is found"},
    {[](const Difference& it) {
         return it.kind == "reopen" && it.ours.error == ENXIO && it.kernels.error == EACCES;
     },
     "an open of a socket through /proc, without the right to: it sends no request"},
    {[](const Difference& it) {
         return mentions(it, "(also in a sticky directory)") && it.ours.error == EACCES;
     },
     "another's link that also has a name in a sticky directory: READLINK does not say by which it was "
     "reached"},

    // Faults of Linux's client, where the mount does what a local file system does.
    {[](const Difference& it) {
         return is_among(it, {"tree after a refused rename", "tree after a refused renameat2"}) &&
                it.follows_silly_rename && it.ours.error == 0 && it.kernels.error == ENOENT;
     },
     "Linux's fault: nfs_rename gives an open target a silly name first, and leaves it so if the rename "
     "fails"},
    {[](const Difference& it) {
         return is_among(it, {"rename", "renameat2"}) && it.ours.error != 0 && it.kernels.error == ETXTBSY;
     },
     "Linux's fault: nfs_rename reports any refusal of an open target's silly name as ETXTBSY"},
    {[](const Difference& it) {
         if (it.kind == "ftruncate") return it.ours.error == 0 && it.kernels.error == EACCES;
         return is_among(it, {"truncate", "access"}) && it.ours.error == 0 &&
                it.kernels.fact("allowed on the server") == "yes";
     },
     "Linux's fault: under a delegation it goes by an old mode, or truncates as the user who got that"},
    {[](const Difference& it) {
         return is_among(it, {"open", "open O_CREAT", "reopen"}) && it.ours.error == 0 &&
                it.kernels.fact("allowed by access") == "yes";
     },
     "Linux's fault: under a delegation, O_TRUNC goes as the user who got that, or with a stateid for "
     "reading"},
    {[](const Difference& it) {
         return mentions(it, "O_TRUNC") && !mentions(it, "O_WRONLY") && !mentions(it, "O_RDWR") &&
                it.ours.fact("allowed by access") == "no" && it.kernels.error == 0;
     },
     "Linux's fault: on NFSv4, O_RDONLY with O_TRUNC may succeed without the right to write"},
    {[](const Difference& it) {
         return it.ours.error == 0 && it.kernels.fact("mode from before its ACL") == "yes";
     },
     "Linux's fault: after an NFSv4 ACL was set, it refuses X_OK by the old mode"},
    {[](const Difference& it) {
         return it.kind == "link" && it.ours.error != EPERM && it.kernels.fact("shown as set-id") == "yes";
     },
     "Linux's fault: after a write that cleared a set-id bit, it refuses a link by the old mode"},
    {[](const Difference& it) {
         return it.kind == "listxattr" && it.ours.error != EACCES && it.kernels.fact("can be found") == "yes";
     },
     "Linux's fault: listxattr of an unreadable file is refused or not, by whether its rights are cached"},
    {[](const Difference& it) {
         return it.kind == "list" && it.mismatch.fact == "true types and inodes" &&
                it.ours.fact(it.mismatch.fact) == "yes";
     },
     "Linux's fault: its listing disagrees with the server's"},
    {[](const Difference& it) {
         return is_among(it, {"F_GETLK", "F_OFD_GETLK"}) && mentions(it, "F_WRLCK") &&
                it.ours.fact("in the way") == "yes" && it.ours.fact("holder's pid").empty() &&
                it.kernels.fact("free") == "yes";
     },
     "Linux's fault: lockd tests for a shared lock whatever is asked, and so misses a shared flock"},
    {[](const Difference& it) {
         return (mentions(it, "F_UNLCK") || mentions(it, "LOCK_UN")) && it.ours.error == 0 &&
                it.kernels.error == ENOLCK;
     },
     "Linux's fault: it sends an unlock of nothing, which lockd refuses to a user who may not read the file"},
    {[](const Difference& it) {
         constexpr int kernels_own_enotsupp = 524;
         return it.kind == "set NFSv4 ACL" && it.ours.error == EOPNOTSUPP &&
                (it.kernels.error == kernels_own_enotsupp || it.kernels.error == EIO);
     },
     "Linux's fault: it gives EIO or 524 for an NFSv4 ACL that the server does not support"},
});

} // namespace

std::optional<std::string_view> reason_for(const Difference& difference) {
    for (const Known& known : table) {
        if (known.matches(difference)) return known.reason;
    }
    return std::nullopt;
}

} // namespace nfsrdma::differential
