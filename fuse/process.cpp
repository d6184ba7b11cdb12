#include "fuse/process.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <climits>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>

#include "lib/core/mount_table.hpp"
#include "lib/core/text.hpp"

namespace nfsrdma::fuse {
namespace {

std::string folder_of(pid_t thread) {
    return "/proc/" + std::to_string(thread);
}

// Never /proc/PID/stat: that waits for a lock which execve holds while it flushes our files.
io::Descriptor open_status(pid_t thread) {
    return io::Descriptor(open((folder_of(thread) + "/status").c_str(), O_RDONLY | O_CLOEXEC));
}

// Empty once the thread is gone, even if another has its number.
std::string text_of(const io::Descriptor& status) {
    for (std::string text(4096, '\0');; text.resize(2 * text.size())) {
        const auto size =
            static_cast<size_t>(std::max<ssize_t>(pread(status.get(), text.data(), text.size(), 0), 0));
        if (size < text.size()) return text.erase(size);
    }
}

std::string status_of(pid_t thread) {
    return text_of(open_status(thread));
}

std::vector<uint64_t> numbers_in(std::string_view status, const std::string& field, int base) {
    const size_t start = status.find("\n" + field + ":");
    if (start == std::string_view::npos) return {};
    status.remove_prefix(start + field.size() + 2);
    std::vector<uint64_t> numbers;
    for (const std::string_view word : text::split(status.substr(0, status.find('\n')), " \t")) {
        std::from_chars(word.begin(), word.end(), numbers.emplace_back(), base);
    }
    return numbers;
}

constexpr uint64_t bit(int signal) {
    return uint64_t{1} << (signal - 1);
}

// It sends the file system no request.
std::optional<uint64_t> inode_on(dev_t device, const std::string& path) {
    struct statx status{};
    if (statx(AT_FDCWD, path.c_str(), AT_STATX_DONT_SYNC | AT_NO_AUTOMOUNT, STATX_INO, &status) != 0 ||
        makedev(status.stx_dev_major, status.stx_dev_minor) != device)
        return std::nullopt;
    return status.stx_ino;
}

// In a user namespace of its own, anyone could have bound any name that the kernel has cached.
std::vector<std::string> mount_points_of(pid_t thread) {
    std::vector<std::string> points;
    std::error_code failure;
    if (!std::filesystem::equivalent(folder_of(thread) + "/ns/user", "/proc/self/ns/user", failure))
        return points;
    for (const MountEntry& mount : read_mount_table(folder_of(thread) + "/mounts")) {
        if (mount.type == "fuse.nfsrdma-fuse") points.push_back(folder_of(thread) + "/root" + mount.point);
    }
    return points;
}

} // namespace

std::vector<uint32_t> GroupReader::of(pid_t thread) {
    std::string status = std::exchange(thread_, thread) == thread ? text_of(status_) : "";
    if (status.empty()) {
        status_ = open_status(thread);
        status = text_of(status_);
    }
    const std::vector<uint64_t> groups = numbers_in(status, "Groups", 10);
    return {groups.begin(), groups.end()};
}

bool is_being_killed(pid_t thread) {
    constexpr uint64_t harmless_by_default = bit(SIGCHLD) | bit(SIGCONT) | bit(SIGSTOP) | bit(SIGTSTP) |
                                             bit(SIGTTIN) | bit(SIGTTOU) | bit(SIGURG) | bit(SIGWINCH);
    const std::string status = status_of(thread);
    const auto mask = [&](const char* field) {
        const std::vector<uint64_t> numbers = numbers_in(status, field, 16);
        return numbers.empty() ? 0 : numbers.front();
    };
    const uint64_t survived = harmless_by_default | mask("SigBlk") | mask("SigIgn") | mask("SigCgt");
    return ((mask("SigPnd") | mask("ShdPnd")) & ~survived) != 0;
}

bool is_exiting(pid_t thread) {
    const std::string status = status_of(thread);
    return !status.empty() && numbers_in(status, "VmSize", 10).empty();
}

bool is_own_thread(pid_t thread) {
    return tgkill(getpid(), thread, 0) == 0;
}

std::vector<HeldFile> open_files_of(pid_t thread, dev_t device) {
    std::vector<HeldFile> held;
    std::error_code failure;
    for (std::filesystem::directory_iterator entry(folder_of(thread) + "/fd", failure), end;
         !failure && entry != end; entry.increment(failure)) {
        const std::optional<uint64_t> inode = inode_on(device, entry->path());
        // A link's own mode shows how its file is open.
        struct stat link{};
        if (inode && lstat(entry->path().c_str(), &link) == 0 && (link.st_mode & S_IRWXU) != 0)
            held.push_back({entry->path(), *inode});
    }
    return held;
}

std::vector<uint64_t> starting_points_of(pid_t thread, dev_t device) {
    std::vector<std::string> paths = mount_points_of(thread);
    paths.insert(paths.end(), {folder_of(thread) + "/cwd", folder_of(thread) + "/root"});
    for (HeldFile& file : open_files_of(thread, device)) paths.push_back(std::move(file.link));

    std::vector<uint64_t> inodes;
    for (std::string& path : paths) {
        for (; path.size() < PATH_MAX; path += "/..") {
            const std::optional<uint64_t> inode = inode_on(device, path);
            if (!inode || std::ranges::count(inodes, *inode) > 0) break;
            inodes.push_back(*inode);
        }
    }
    return inodes;
}

// The file holds the number, six arguments and two registers; or "running", until the thread has gone to
// sleep.
std::optional<SystemCall> system_call_of(pid_t thread) {
    constexpr int most_attempts = 2000;
    constexpr size_t argument_count = 6;
    for (int attempt = 0; attempt < most_attempts; ++attempt) {
        std::ifstream file(folder_of(thread) + "/syscall");
        if (file.peek() == 'r') {
            std::this_thread::sleep_for(std::chrono::milliseconds(1));
            continue;
        }
        SystemCall call{0, std::vector<uint64_t>(argument_count)};
        uint64_t stack = 0;
        uint64_t instruction = 0;
        file >> call.number >> std::hex;
        for (uint64_t& argument : call.arguments) file >> argument;
        // An io_uring worker has no instruction, and the other registers of whoever started it.
        if (file >> stack >> instruction && instruction != 0) return call;
        break;
    }
    return std::nullopt;
}

} // namespace nfsrdma::fuse
