#include "fuse/mount_search.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>

namespace nfsrdma::fuse {
namespace {

using namespace std::chrono_literals;

constexpr io::Duration patience_for_lookups = 3s;
constexpr io::Duration patience_for_kill = 1s;
constexpr io::Duration reap_again_after = 2ms;

// A root has no times until its daemon has given some. Asking so sends no request.
bool has_never_answered(const base::MountInfo& mount) {
    struct statx status{};
    return statx(AT_FDCWD, mount.point.c_str(), AT_STATX_DONT_SYNC | AT_NO_AUTOMOUNT, STATX_CTIME, &status) ==
               0 &&
           makedev(status.stx_dev_major, status.stx_dev_minor) == mount.device &&
           status.stx_ctime.tv_sec == 0;
}

pid_t look_up_in_child(const std::string& path) {
    const pid_t child = fork();
    if (child != 0) return child;
    closefrom(0);
    struct stat status{};
    _exit(lstat(path.c_str(), &status) == 0 ? 0 : 1);
}

bool reap(std::vector<pid_t>& children) {
    std::erase_if(children, [](pid_t child) { return child < 0 || waitpid(child, nullptr, WNOHANG) != 0; });
    return children.empty();
}

} // namespace

MountSearch::MountSearch(io::Loop& loop, uint64_t random) : loop_(loop), random_(random) {
    for (const base::MountInfo& mount : base::read_mountinfo()) {
        if (mount.is_fuse() && has_never_answered(mount)) suspects_.push_back(mount);
    }
}

std::string MountSearch::name_for(size_t suspect) const {
    return fmt::format(".nfsrdma-{:016x}-{}.search", random_, suspect);
}

io::Task<std::optional<base::MountInfo>> MountSearch::run() {
    std::vector<pid_t> children(suspects_.size());
    for (size_t i = 0; i < suspects_.size(); ++i)
        children[i] = look_up_in_child(suspects_[i].point + "/" + name_for(i));
    io::TimePoint deadline = loop_.now() + patience_for_lookups;
    while (!reap(children) && !found_ && loop_.now() < deadline) co_await io::Sleep(loop_, reap_again_after);

    for (const pid_t child : children) kill(child, SIGKILL);
    deadline = loop_.now() + patience_for_kill;
    while (!reap(children) && loop_.now() < deadline) co_await io::Sleep(loop_, reap_again_after);
    co_return found_;
}

void MountSearch::observe(io::ConstBytes request) {
    const std::string_view text(reinterpret_cast<const char*>(request.data()), request.size());
    for (size_t i = 0; i < suspects_.size() && !found_; ++i) {
        if (text.ends_with(name_for(i) + '\0')) found_ = suspects_[i];
    }
}

} // namespace nfsrdma::fuse
