#include "cli/watcher.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>

#include "cli/output.hpp"

namespace nfsrdma::cli {
namespace {

// Once installed, it lies beside this program. The second name is for the build tree.
std::string find_stat() {
    const std::filesystem::path folder = std::filesystem::read_symlink("/proc/self/exe").parent_path();
    const std::filesystem::path built = folder / "../trace/nfsrdma-stat";
    const std::filesystem::path installed = folder / "nfsrdma-stat";
    return exists(installed) || !exists(built) ? installed : built;
}

} // namespace

Watcher::Watcher(const char* command) {
    std::array<std::string, 3> words{find_stat(), command, std::to_string(getpid())};
    const std::array<char*, 4> arguments{words[0].data(), words[1].data(), words[2].data(), nullptr};
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) throw Failure(errno, "run", words[0]);
    output_.reset(fdopen(ends[0], "r"));

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (const int stream : {STDOUT_FILENO, STDERR_FILENO})
        posix_spawn_file_actions_adddup2(&actions, ends[1], stream);
    // This program's threads block the signal that ends it, and may have been started with that ignored.
    sigset_t signals;
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    sigaddset(&signals, SIGTERM);
    posix_spawnattr_setsigdefault(&attributes, &signals);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    const int error = posix_spawn(&process_, arguments[0], &actions, &attributes, arguments.data(), environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (error != 0) throw Failure(error, "run", words[0]);
}

Watcher::~Watcher() {
    ask_to_end();
    output_.reset();
    waitpid(process_, nullptr, 0);
}

std::string Watcher::read_line() {
    std::string line;
    for (int next = fgetc(output_.get()); next != EOF && next != '\n'; next = fgetc(output_.get()))
        line += static_cast<char>(next);
    return line;
}

void Watcher::ask_to_end() const {
    kill(process_, SIGTERM);
}

} // namespace nfsrdma::cli
