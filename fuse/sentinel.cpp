#include "fuse/sentinel.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <syslog.h>

#include <csignal>

#include "fuse/pipe.hpp"
#include "lib/config/text.hpp"

namespace nfsrdma::fuse {
namespace {

constexpr int daemon_died = SIGUSR1;

void stand_guard(pid_t daemon, int pipe, const std::string& mountpoint, const MountOptions& options) {
    const bool logs_to_standard_error = options.foreground;
    sigset_t signals;
    sigfillset(&signals);
    pthread_sigmask(SIG_SETMASK, &signals, nullptr);
    prctl(PR_SET_NAME, "nfsrdma-guard");
    // It comes when the daemon's main thread ends, whatever the others do.
    prctl(PR_SET_PDEATHSIG, daemon_died);
    setsid();
    (void)!chdir("/");
    dup2(pipe, STDIN_FILENO);
    close(STDOUT_FILENO);
    closefrom(logs_to_standard_error ? STDERR_FILENO + 1 : STDERR_FILENO);

    MountId mount;
    if (read(STDIN_FILENO, &mount, sizeof mount) != sizeof mount) return;
    const AbortSwitch abort_switch(mountpoint, mount);
    sigemptyset(&signals);
    sigaddset(&signals, daemon_died);
    while (getppid() == daemon && sigwaitinfo(&signals, nullptr) < 0) {
    }
    abort_switch.pull();

    openlog("nfsrdma-fuse", logs_to_standard_error ? LOG_PERROR : 0, LOG_DAEMON);
    syslog(LOG_ERR, "%s: the daemon (%d) was killed; data that it had not committed may be lost",
           text::one_line(mountpoint).c_str(), daemon);
    if (options.auto_unmount) detach_if_dead(mountpoint, mount);
}

} // namespace

Sentinel::~Sentinel() {
    if (process_ <= 0) return;
    kill(process_, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(process_, nullptr, 0));
}

Result<void> Sentinel::start(const std::string& mountpoint, const MountOptions& options) {
    TRY_ASSIGN(Pipe from_daemon, Pipe::open());
    pipe_ = std::move(from_daemon.writer);
    const pid_t daemon = getpid();
    process_ = fork();
    if (process_ < 0) return Error::from_errno("fork");
    if (process_ > 0) return {};
    stand_guard(daemon, from_daemon.reader.get(), mountpoint, options);
    _exit(0);
}

void Sentinel::watch(const MountId& mount) {
    (void)!write(pipe_.get(), &mount, sizeof mount);
    pipe_ = {};
}

} // namespace nfsrdma::fuse
