// mount.nfsrdma-fuse: checks its arguments as mount(8) expects of a helper, then serves the mount.
#include <fcntl.h>
#include <fmt/core.h>
#include <sched.h>

#include <csignal>
#include <filesystem>

#include "fuse/service.hpp"
#include "lib/core/mount_table.hpp"
#include "lib/core/source.hpp"

namespace nfsrdma::fuse {
namespace {

// mount(8)'s exit codes.
constexpr int bad_usage = 1;
constexpr int system_error = 2;
constexpr int mount_failed = 32;

Result<void> enter_namespace(const std::string& name) {
    if (name.empty()) return {};
    const bool is_pid = name.find_first_not_of("0123456789") == std::string::npos;
    const std::string path = is_pid ? "/proc/" + name + "/ns/mnt" : name;
    const io::Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
    if (file && setns(file.get(), CLONE_NEWNS) == 0) return {};
    const int code = errno;
    return Error::from_errno("cannot enter the mount namespace " + path, code);
}

bool is_mounted(const CommandLine& line) {
    return std::ranges::any_of(read_mount_table(), [&line](const MountEntry& mount) {
        return mount.point == line.mountpoint && mount.source == line.source;
    });
}

Result<void> settle_mountpoint(CommandLine& line) {
    std::error_code failure;
    const std::filesystem::path path = std::filesystem::canonical(line.mountpoint, failure);
    if (!failure && !is_directory(path, failure) && !failure)
        failure = std::make_error_code(std::errc::not_a_directory);
    if (failure) {
        return Error::from_errno("cannot mount on " + line.mountpoint, failure.value())
            .with_remedy(failure.value() == ENOTCONN ? "unmount the dead mount there first"
                                                     : "name an existing folder");
    }
    line.mountpoint = path;
    if (is_mounted(line))
        return Error(Layer::usage, EBUSY, line.source + " is already mounted on " + line.mountpoint)
            .with_remedy("if its daemon has died, unmount it first");
    return {};
}

int run(std::span<char*> arguments) {
    Daemon daemon;
    const auto fail = [&daemon](const Error& error, int status) {
        daemon.say(error.message());
        return status;
    };
    auto line = CommandLine::parse(arguments);
    if (!line) return fail(line.error(), bad_usage);
    if (line->action != CommandLine::Action::mount) {
        fmt::print("{}", line->action == CommandLine::Action::show_help
                             ? CommandLine::help()
                             : "mount.nfsrdma-fuse " NFSRDMA_VERSION "\n");
        return 0;
    }
    auto options = parse_options(line->source, line->options, line->sloppy);
    if (!options) return fail(options.error(), bad_usage);
    for (const std::string& warning : options->warnings) daemon.say(warning);
    options->gather = options->gather.value_or(true);
    line->source = std::string(Source::trim(line->source));
    if (auto entered = enter_namespace(line->mount_namespace); !entered)
        return fail(entered.error(), system_error);
    if (auto settled = settle_mountpoint(*line); !settled) return fail(settled.error(), mount_failed);

    (void)std::signal(SIGPIPE, SIG_IGN);
    if (!options->mount.foreground && !line->fake) {
        const auto status = daemon.fork();
        if (!status) return fail(status.error(), system_error);
        if (const std::optional<int> parent_status = *status) return *parent_status;
    }
    Sentinel sentinel;
    if (auto started = sentinel.start(line->mountpoint, options->mount.foreground); !started)
        return fail(started.error(), system_error);

    const auto loop = io::Loop::create();
    if (!loop) return fail(loop.error(), system_error);
    Service service(**loop, daemon, sentinel, *line, std::move(*options));
    const Result<void> served = io::run(**loop, service.run());
    return served ? 0 : fail(served.error(), mount_failed);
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
