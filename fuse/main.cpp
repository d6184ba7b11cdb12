// mount.nfsrdma-fuse: checks its arguments as mount(8) expects of a helper, then serves the mount.
#include <fcntl.h>
#include <fmt/core.h>
#include <sched.h>
#include <sys/prctl.h>

#include <csignal>
#include <filesystem>

#include "fuse/command_line.hpp"
#include "fuse/exit_status.hpp"
#include "fuse/inherited_mount.hpp"
#include "fuse/lost_requests.hpp"
#include "fuse/memory_pressure.hpp"
#include "fuse/mount_flags.hpp"
#include "fuse/remount.hpp"
#include "fuse/service.hpp"
#include "fuse/supervisor.hpp"
#include "fuse/ticket_helper.hpp"
#include "lib/base/mountinfo.hpp"
#include "lib/client/thread_count.hpp"
#include "lib/config/source.hpp"

namespace nfsrdma::fuse {
namespace {

Result<void> enter_namespace(const std::string& name) {
    if (name.empty()) return {};
    const bool is_pid = name.find_first_not_of("0123456789") == std::string::npos;
    const std::string path = is_pid ? "/proc/" + name + "/ns/mnt" : name;
    const io::Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
    if (file && setns(file.get(), CLONE_NEWNS) == 0) return {};
    const int code = errno;
    return Error::from_errno("cannot enter the mount namespace " + path, code);
}

bool is_mounted(const std::string& source, const std::string& point) {
    const Result<Source> wanted = Source::parse(source);
    return wanted && std::ranges::any_of(base::read_mountinfo(), [&](const base::MountInfo& mount) {
               if (mount.point != point) return false;
               const Result<Source> there = Source::parse(mount.source);
               return there && there->host == wanted->host && there->path == wanted->path;
           });
}

// The kernel alone enforces `ro` on such a mount, so that a remount can lift it.
Result<Placement> plan_mount(const CommandLine& line, Options& options) {
    std::error_code failure;
    const std::filesystem::path path = std::filesystem::canonical(line.mountpoint, failure);
    if (!failure && !is_directory(path, failure) && !failure)
        failure = std::make_error_code(std::errc::not_a_directory);
    if (failure) {
        return Error::from_errno("cannot mount on " + line.mountpoint, failure.value())
            .with_remedy(failure.value() == ENOTCONN ? "unmount the dead mount there first"
                                                     : "name an existing folder");
    }
    Placement placement{std::string(Source::trim(line.source)), path, flags_for(options, flags_by_default)};
    if (is_mounted(placement.source, placement.point))
        return Error(Layer::usage, EBUSY, placement.source + " is already mounted on " + placement.point)
            .with_remedy("if its daemon has died, unmount it first");
    options.read_only = false;
    return placement;
}

Result<Placement> place(const CommandLine& line, Options& options, const Warn& warn) {
    if (!line.descriptor) return plan_mount(line, options);
    auto inherited = inherit_mount(*line.descriptor, options, warn);
    if (!inherited) return inherited.error().prefixed("cannot serve " + line.mountpoint);
    return inherited;
}

// Going into the background would replace whatever else had taken their numbers.
void occupy_standard_streams() {
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
        if (fcntl(stream, F_GETFD) < 0) (void)open("/dev/null", O_RDWR);
    }
}

// The first process of a PID namespace takes all the others with it as it ends.
void act_as_first_process(MountOptions& mount, const Warn& warn) {
    if (!std::exchange(mount.foreground, true))
        warn("staying in the foreground, since a daemon would end with process 1");
}

Result<void> serve(Daemon& daemon, SupervisorLink& supervisor, Placement& placement, Options options,
                   Succession* succession, bool is_verbose) {
    if (supervisor) supervisor.send_sign_of_life();
    TRY_ASSIGN(const auto loop, io::Loop::create());
    Service service(*loop, daemon, supervisor, placement, std::move(options), succession);
    return io::run(*loop, service.run(is_verbose));
}

// Callers whose requests died with the former daemon can be killed again from here on, though the server
// may be away.
Result<void> succeed(Daemon& daemon, SupervisorLink& supervisor) {
    TRY_ASSIGN(Succession succession, Succession::receive(supervisor));
    if (succession.is_in_background) daemon.join_background();
    daemon.detach();
    if (!succession.is_planned) {
        TRY_ASSIGN(const rpc::Heritage heritage,
                   rpc::Heritage::read(succession.ledger.get(), stored::format));
        TRY_ASSIGN(succession.failed_requests,
                   recover_lost_requests(succession.placement.device.get(), heritage));
    }
    return serve(daemon, supervisor, succession.placement, succession.options, &succession, false);
}

int run_successor(SupervisorLink supervisor) {
    prctl(PR_SET_NAME, "mount.nfsrdma-fuse");
    Daemon daemon;
    const Result<void> served = succeed(daemon, supervisor);
    if (served) return 0;
    daemon.say(served.error().message());
    supervisor.send_failure(served.error());
    return mount_failed;
}

int run(std::span<char*> arguments) {
    if (is_ticket_helper(arguments)) return run_ticket_helper(arguments);
    if (arguments.size() > 1 && arguments[1] == successor_flag) {
        closefrom(successor_link + 1);
        fcntl(successor_link, F_SETFD, FD_CLOEXEC);
        return run_successor(SupervisorLink(io::Descriptor(successor_link)));
    }
    const std::string program = own_program();
    Daemon daemon;
    const auto fail = [&daemon](const Error& error, int status) {
        daemon.say(error.message());
        return status;
    };
    const Warn warn = [&daemon](const std::string& message) { daemon.say(message); };
    occupy_standard_streams();
    auto line = CommandLine::parse(arguments);
    if (!line) return fail(line.error(), bad_usage);
    if (line->action != CommandLine::Action::mount) {
        fmt::print("{}", line->action == CommandLine::Action::show_help
                             ? CommandLine::help()
                             : "mount.nfsrdma-fuse " NFSRDMA_VERSION "\n");
        return 0;
    }
    if (asks_for_remount(line->options)) {
        if (auto entered = enter_namespace(line->mount_namespace); !entered)
            return fail(entered.error(), system_error);
        const Result<void> done = remount(*line, warn);
        return done ? 0 : fail(done.error(), done.error().layer() == Layer::usage ? bad_usage : mount_failed);
    }
    auto options = parse_options(line->source, line->options, line->sloppy);
    if (!options) return fail(options.error(), bad_usage);
    for (const std::string& warning : options->warnings) daemon.say(warning);
    options->gather = options->gather.value_or(true);
    if (auto entered = enter_namespace(line->mount_namespace); !entered)
        return fail(entered.error(), system_error);
    auto placement = place(*line, *options, warn);
    if (!placement) return fail(placement.error(), mount_failed);
    if (options->mount.chooses_threads)
        options->rdma.threads = std::max(threads_for_link(*options), threads_for_protection(*options));

    for (const int number : {SIGPIPE, SIGXFSZ}) (void)std::signal(number, SIG_IGN);
    if (getpid() == 1 && !line->fake) act_as_first_process(options->mount, warn);
    if (!options->mount.foreground && !line->fake) {
        const auto status = daemon.fork();
        if (!status) return fail(status.error(), system_error);
        if (const std::optional<int> parent_status = *status) return *parent_status;
    }
    protect_from_memory_pressure();
    const auto run_first = [&](SupervisorLink supervisor) {
        const Result<void> served = serve(daemon, supervisor, *placement, *options, nullptr, line->verbose);
        return served ? 0 : fail(served.error(), mount_failed);
    };
    if (line->fake) return run_first({});
    const Result<int> status =
        Supervisor(daemon, *placement, options->mount, program, run_successor).run(run_first);
    return status ? *status : fail(status.error(), system_error);
}

} // namespace
} // namespace nfsrdma::fuse

int main(int argc, char** argv) {
    // Without it, libibverbs frees nothing of an adapter that has been removed.
    setenv("RDMAV_ALLOW_DISASSOC_DESTROY", "1", 0); // NOLINT(concurrency-mt-unsafe): there is one thread
    try {
        return nfsrdma::fuse::run({argv, static_cast<size_t>(argc)});
    } catch (const std::exception& error) {
        (void)std::fprintf(stderr, "mount.nfsrdma-fuse: %s\n", error.what());
        return nfsrdma::fuse::system_error;
    }
}
