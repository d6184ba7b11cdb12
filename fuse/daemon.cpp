#include "fuse/daemon.hpp"

#include <fcntl.h>
#include <sys/wait.h>
#include <syslog.h>

#include <cstdio>

#include "fuse/pipe.hpp"
#include "lib/config/text.hpp"

namespace nfsrdma::fuse {

Result<std::optional<int>> Daemon::fork() {
    TRY_ASSIGN(Pipe from_child, Pipe::open());
    parent_ = std::move(from_child.writer);
    const pid_t child = ::fork();
    if (child < 0) return Error::from_errno("fork");
    is_in_background_ = child == 0;
    if (child == 0) return std::optional<int>();

    parent_ = {};
    char ready = 0;
    if (TEMP_FAILURE_RETRY(read(from_child.reader.get(), &ready, 1)) == 1) return std::optional(0);
    int status = 0;
    if (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child && WIFEXITED(status))
        return std::optional(WEXITSTATUS(status));
    return Error(Layer::system, ECHILD, "the supervisor was killed before the mount answered");
}

// The session changes only now: autofs lets none but its own process group near a mount in progress.
void Daemon::detach() {
    if (!is_in_background_ || is_detached_) return;
    setsid();
    (void)!chdir("/");
    const io::Descriptor nowhere(open("/dev/null", O_RDWR | O_CLOEXEC));
    for (const int standard : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) dup2(nowhere.get(), standard);
    openlog("nfsrdma-fuse", LOG_PID, LOG_DAEMON);
    is_detached_ = true;
    if (parent_) (void)!write(parent_.get(), "", 1);
    parent_ = {};
}

void Daemon::say(const std::string& message) const {
    const std::string line = text::one_line(message);
    if (is_detached_) {
        syslog(LOG_WARNING, "%s", line.c_str());
    } else {
        (void)std::fprintf(stderr, "mount.nfsrdma-fuse: %s\n", line.c_str());
    }
}

void Daemon::log(const std::string& message) const {
    if (is_detached_) return record(message);
    say(message);
}

void Daemon::record(const std::string& message) const {
    if (is_detached_) syslog(LOG_INFO, "%s", text::one_line(message).c_str());
}

} // namespace nfsrdma::fuse
