// What a caller is about to do, where its request does not say. It is read from the system call that it waits
// in.
#include <fcntl.h>
#include <sys/syscall.h>

#include "fuse/operations.hpp"
#include "lib/config/text.hpp"

namespace nfsrdma::fuse {
namespace {

// These take a path, and change nothing.
bool only_looks(long number) {
    constexpr std::array numbers{
#ifdef SYS_stat
        SYS_stat,       SYS_lstat,     SYS_access,    SYS_readlink,
#endif
#ifdef SYS_newfstatat
        SYS_newfstatat,
#endif
        SYS_statx,      SYS_statfs,    SYS_faccessat, SYS_faccessat2, SYS_readlinkat,
        SYS_getxattr,   SYS_lgetxattr, SYS_listxattr, SYS_llistxattr};
    return std::ranges::count(numbers, number) > 0;
}

// These take a path, and leave their caller with nothing through which to open the file.
bool opens_nothing(long number) {
    constexpr std::array numbers{
#ifdef SYS_stat
        SYS_unlink,   SYS_rmdir,     SYS_rename,    SYS_link,        SYS_symlink,     SYS_mkdir,
        SYS_mknod,    SYS_chmod,     SYS_chown,     SYS_lchown,      SYS_utimes,
#endif
#ifdef SYS_renameat
        SYS_renameat,
#endif
        SYS_unlinkat, SYS_renameat2, SYS_linkat,    SYS_symlinkat,   SYS_mkdirat,     SYS_mknodat,
        SYS_fchmodat, SYS_fchownat,  SYS_utimensat, SYS_truncate,    SYS_chdir,       SYS_execve,
        SYS_bind,     SYS_setxattr,  SYS_lsetxattr, SYS_removexattr, SYS_lremovexattr};
    return only_looks(number) || std::ranges::count(numbers, number) > 0;
}

bool uses_socket(long number) {
    return number == SYS_connect || number == SYS_sendto || number == SYS_sendmsg || number == SYS_sendmmsg;
}

bool is_forced_statx(const SystemCall& call) {
    return call.number == SYS_statx && (call.arguments.at(2) & AT_STATX_FORCE_SYNC) != 0;
}

bool accepts_cached_attributes(const SystemCall& call) {
    return only_looks(call.number) && !is_forced_statx(call);
}

std::optional<uint64_t> flags_of_open(const SystemCall& call) {
#ifdef SYS_open
    if (call.number == SYS_open) return call.arguments.at(1);
    if (call.number == SYS_creat) return O_WRONLY | O_CREAT | O_TRUNC;
#endif
    return call.number == SYS_openat ? std::optional(call.arguments.at(2)) : std::nullopt;
}

struct Making {
    uint64_t path = 0; // its address
    bool is_exclusive = true;
};

// link(2) and rename(2) are left out, since they look up a second path.
std::optional<Making> making_in(const SystemCall& call) {
    const auto& arguments = call.arguments;
    if (const std::optional<uint64_t> flags = flags_of_open(call)) {
        const bool is_exclusive = (*flags & O_EXCL) != 0;
        // On a read-only mount, the kernel would refuse an open for reading that needed no create.
        if ((*flags & (O_CREAT | O_PATH)) != O_CREAT || (!is_exclusive && (*flags & O_ACCMODE) == O_RDONLY))
            return std::nullopt;
        return Making{arguments.at(call.number == SYS_openat ? 1 : 0), is_exclusive};
    }
#ifdef SYS_mkdir
    if (call.number == SYS_mkdir || call.number == SYS_mknod) return Making{arguments.at(0)};
    if (call.number == SYS_symlink) return Making{arguments.at(1)};
#endif
    if (call.number == SYS_mkdirat || call.number == SYS_mknodat) return Making{arguments.at(1)};
    if (call.number == SYS_symlinkat) return Making{arguments.at(2)};
    return std::nullopt;
}

bool reads_a_link(long number) {
#ifdef SYS_readlink
    if (number == SYS_readlink) return true;
#endif
    return number == SYS_readlinkat;
}

std::optional<int> access_needed_by(const SystemCall& call) {
    if (opens_nothing(call.number)) return F_OK;
    if (uses_socket(call.number)) return W_OK;
    const uint64_t flags = flags_of_open(call).value_or(O_PATH);
    if ((flags & O_DIRECTORY) != 0) return F_OK;
    if ((flags & O_PATH) != 0) return std::nullopt;
    if ((flags & O_CREAT) != 0 && (flags & O_EXCL) != 0) return F_OK;
    const uint64_t mode = flags & O_ACCMODE;
    return (mode != O_WRONLY ? R_OK : 0) | (mode != O_RDONLY || (flags & O_TRUNC) != 0 ? W_OK : 0);
}

} // namespace

io::Task<std::optional<int>> access_intended(Request& request) {
    CO_ASSIGN(const SystemCall* const call, co_await request.system_call());
    co_return call != nullptr ? access_needed_by(*call) : std::optional<int>();
}

io::Task<bool> only_examines(Request& request) {
    CO_ASSIGN(const SystemCall* const call, co_await request.system_call());
    co_return call != nullptr&& accepts_cached_attributes(*call);
}

io::Task<bool> only_examines_or_opens(Request& request) {
    CO_ASSIGN(const SystemCall* const call, co_await request.system_call());
    if (call == nullptr) co_return false;
    const bool opens = (flags_of_open(*call).value_or(O_CREAT) & O_CREAT) == 0;
    co_return opens || accepts_cached_attributes(*call);
}

io::Task<bool> is_making(Request& request, const std::string& name, bool must_be_exclusive) {
    CO_ASSIGN(const SystemCall* const call, co_await request.system_call());
    const std::optional<Making> making = call != nullptr ? making_in(*call) : std::nullopt;
    if (!making || (must_be_exclusive && !making->is_exclusive)) co_return false;
    CO_ASSIGN(const std::string path,
              co_await request.connection.processes.text_at(request.sender.thread, making->path));
    const std::vector<std::string_view> steps = text::split(path, "/");
    co_return !path.ends_with('/') && std::ranges::count(steps, name) == 1 && steps.back() == name;
}

io::Task<bool> may_force_sync(Request& request) {
    CO_ASSIGN(const SystemCall* const call, co_await request.system_call());
    co_return call == nullptr || is_forced_statx(*call);
}

io::Task<bool> sets_a_watch(Request& request) {
    CO_ASSIGN(const SystemCall* const call, co_await request.system_call());
    co_return call != nullptr && (call->number == SYS_inotify_add_watch || call->number == SYS_fanotify_mark);
}

io::Task<bool> would_create(Request& request) {
    CO_ASSIGN(const SystemCall* const call, co_await request.system_call());
    co_return call != nullptr && (flags_of_open(*call).value_or(0) & (O_CREAT | O_EXCL)) == O_CREAT;
}

io::Task<bool> follows_at_end(Request& request, const std::vector<std::string>& names) {
    constexpr size_t arguments_with_paths = 4;
    CO_ASSIGN(const SystemCall* const call, co_await request.system_call());
    if (call == nullptr || reads_a_link(call->number)) co_return false;
    bool passes_through = false;
    for (const uint64_t address : std::span(call->arguments).first(arguments_with_paths)) {
        CO_ASSIGN(const std::string path,
                  co_await request.connection.processes.text_at(request.sender.thread, address));
        const std::vector<std::string_view> steps = text::split(path, "/");
        if (!steps.empty() && std::ranges::count(names, steps.back()) > 0) co_return true;
        passes_through = passes_through || std::ranges::find_first_of(steps, names) != steps.end();
    }
    co_return !passes_through;
}

} // namespace nfsrdma::fuse
