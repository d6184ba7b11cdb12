#include "fuse/sentinel.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <syslog.h>

#include <csignal>

#include "fuse/pipe.hpp"
#include "lib/core/text.hpp"

namespace nfsrdma::fuse {
namespace {

constexpr int daemon_died = SIGUSR1;

// Where the system has not mounted fusectl, root can have it without a mount point.
io::Descriptor open_connections() {
    const io::Descriptor context(fsopen("fusectl", FSOPEN_CLOEXEC));
    if (context && fsconfig(context.get(), FSCONFIG_CMD_CREATE, nullptr, nullptr, 0) == 0)
        return io::Descriptor(fsmount(context.get(), FSMOUNT_CLOEXEC, 0));
    return io::Descriptor(open("/sys/fs/fuse/connections", O_PATH | O_CLOEXEC));
}

// Opened early, the switch cannot come to mean a later mount that gets the same number.
io::Descriptor open_abort_switch(dev_t device) {
    constexpr unsigned minor_bits = 20;
    const std::string name = fmt::format("{}/abort", major(device) << minor_bits | minor(device));
    return io::Descriptor(openat(open_connections().get(), name.c_str(), O_WRONLY | O_CLOEXEC));
}

void stand_guard(pid_t daemon, int pipe, const std::string& mountpoint, bool logs_to_standard_error) {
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

    dev_t device = 0;
    if (read(STDIN_FILENO, &device, sizeof device) != sizeof device) return;
    const io::Descriptor abort_switch = open_abort_switch(device);
    sigemptyset(&signals);
    sigaddset(&signals, daemon_died);
    while (getppid() == daemon && sigwaitinfo(&signals, nullptr) < 0) {
    }
    (void)!write(abort_switch.get(), "1", 1);

    openlog("nfsrdma-fuse", logs_to_standard_error ? LOG_PERROR : 0, LOG_DAEMON);
    syslog(LOG_ERR, "%s: the daemon (%d) was killed; data that it had not committed may be lost",
           text::one_line(mountpoint).c_str(), daemon);
}

} // namespace

Sentinel::~Sentinel() {
    if (process_ <= 0) return;
    kill(process_, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(process_, nullptr, 0));
}

Result<void> Sentinel::start(const std::string& mountpoint, bool logs_to_standard_error) {
    TRY_ASSIGN(Pipe from_daemon, Pipe::open());
    pipe_ = std::move(from_daemon.writer);
    const pid_t daemon = getpid();
    process_ = fork();
    if (process_ < 0) return Error::from_errno("fork");
    if (process_ > 0) return {};
    stand_guard(daemon, from_daemon.reader.get(), mountpoint, logs_to_standard_error);
    _exit(0);
}

void Sentinel::watch(dev_t device) {
    (void)!write(pipe_.get(), &device, sizeof device);
    pipe_ = {};
}

} // namespace nfsrdma::fuse
