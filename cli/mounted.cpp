#include "cli/mounted.hpp"

#include <sys/vfs.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "cli/output.hpp"
#include "lib/base/daemon_link.hpp"

namespace nfsrdma::cli {
namespace {

using namespace std::chrono_literals;
using Silence = base::DaemonLink::Silence;

Condition dead() {
    return {"dead", "its daemon has ended", "see syslog for why; then `umount -l` it, and mount it again"};
}

enum class Reply : uint8_t { answers, is_dead, none };

// A dead mount fails at once. A live one may never answer, so a child asks.
Reply reply_of(const base::MountInfo& info) {
    const pid_t child = fork();
    if (child == 0) {
        closefrom(0);
        struct statx status{};
        struct statfs space{};
        const bool is_topmost =
            statx(AT_FDCWD, info.point.c_str(), AT_STATX_DONT_SYNC | AT_NO_AUTOMOUNT, 0, &status) == 0 &&
            makedev(status.stx_dev_major, status.stx_dev_minor) == info.device;
        Reply reply = Reply::none;
        if (is_topmost && statfs(info.point.c_str(), &space) == 0) {
            reply = Reply::answers;
        } else if (is_topmost && errno == ENOTCONN) {
            reply = Reply::is_dead;
        }
        _exit(static_cast<int>(reply));
    }
    if (child < 0) return Reply::none;
    for (auto left = 2000ms; left > 0ms; left -= 10ms) {
        int status = 0;
        if (waitpid(child, &status, WNOHANG) == child)
            return WIFEXITED(status) ? static_cast<Reply>(WEXITSTATUS(status)) : Reply::none;
        std::this_thread::sleep_for(10ms);
    }
    kill(child, SIGKILL);
    return Reply::none;
}

std::optional<Mounted> as_ours(const base::MountInfo& info) {
    if (!info.is_fuse()) return std::nullopt;
    Mounted mounted{info, base::find_mount_record(info)};
    // That is the record of an earlier mount with the same number.
    if (mounted.record && base::DaemonLink(mounted.record->folder).silence() == Silence::dead &&
        reply_of(info) == Reply::answers)
        mounted.record.reset();
    if (mounted.record || info.type == base::own_mount_type) return mounted;
    return std::nullopt;
}

Condition of_silent(const base::DaemonLink& link) {
    const Silence silence = link.silence();
    if (silence == Silence::dead) return dead();
    if (silence == Silence::restarting) {
        return {"restarting", "a new daemon is taking it over",
                "if that lasts, it waits for the server; see syslog for why"};
    }
    if (silence == Silence::stopped)
        return {"stopped", "its daemon is stopped", fmt::format("kill -CONT {}", link.pid()), link.pid()};
    return {"unresponsive", "its daemon does not answer",
            "see whether it is frozen, traced or short of memory; `umount -f` frees its callers", link.pid()};
}

} // namespace

std::vector<Mounted> all_mounted() {
    std::vector<Mounted> found;
    for (const base::MountInfo& info : base::read_mountinfo()) {
        if (std::optional<Mounted> mounted = as_ours(info)) found.push_back(std::move(*mounted));
    }
    return found;
}

Mounted mount_holding(const std::string& path) {
    const auto place = base::mount_holding(path, base::read_mountinfo(), base::may_be_own);
    std::optional<Mounted> mounted = place ? as_ours(place->mount) : std::nullopt;
    if (!mounted) throw Failure(EINVAL, "examine", path, "it is not on a mount of nfsrdma-fuse");
    return std::move(*mounted);
}

Condition condition_of(const Mounted& mounted) {
    if (!mounted.record) {
        if (reply_of(mounted.info) == Reply::is_dead) return dead();
        return {"unknown", "its daemon has no record in this /dev/shm that this user may read",
                "ask where it was mounted, as root or as the user who mounted it; if release 0.1 serves it, "
                "mount it again"};
    }
    base::DaemonLink link(mounted.record->folder);
    const auto answer =
        link.ask(base::daemon_request::status) ? link.receive(2 * base::DaemonLink::patience) : std::nullopt;
    if (!answer) return of_silent(link);
    if (answer->first("server_answers") == "1")
        return {"ok", "its daemon and its server answer", "", link.pid(), answer->all("path")};
    return {"server-away", "its server does not answer",
            "check the server and the network; the daemon's log names the cause", link.pid(),
            answer->all("path")};
}

bool names_mount(const std::string& operand) {
    const size_t slash = operand.find('/');
    return operand == "." || operand == ".." || (slash != std::string::npos && slash < operand.find(':'));
}

} // namespace nfsrdma::cli
