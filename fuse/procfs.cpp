#include "fuse/procfs.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <climits>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <set>
#include <thread>

#include "lib/base/mountinfo.hpp"
#include "lib/config/text.hpp"
#include "rpc/io/buffer.hpp"
#include "rpc/io/detachable.hpp"
#include "rpc/io/offload.hpp"

namespace nfsrdma::fuse {
namespace {

std::string folder_of(pid_t thread) {
    return "/proc/" + std::to_string(thread);
}

// Never /proc/PID/stat: that waits for a lock which execve holds while it flushes our files.
io::Descriptor open_file(pid_t thread, const char* name) {
    return io::Descriptor(open((folder_of(thread) + '/' + name).c_str(), O_RDONLY | O_CLOEXEC));
}

// Empty once the thread is gone, even if another has its number.
std::string text_of(const io::Descriptor& file) {
    for (std::string text(4096, '\0');; text.resize(2 * text.size())) {
        const auto size =
            static_cast<size_t>(std::max<ssize_t>(pread(file.get(), text.data(), text.size(), 0), 0));
        if (size < text.size()) return text.erase(size);
    }
}

std::string status_of(pid_t thread) {
    return text_of(open_file(thread, "status"));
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

uint64_t mask_in(std::string_view status, const std::string& field) {
    const std::vector<uint64_t> numbers = numbers_in(status, field, 16);
    return numbers.empty() ? 0 : numbers.front();
}

uint64_t signals_pending(std::string_view status) {
    return (mask_in(status, "SigPnd") | mask_in(status, "ShdPnd")) & ~mask_in(status, "SigBlk");
}

constexpr uint64_t bit(int signal) {
    return uint64_t{1} << (signal - 1);
}

// It sends the file system no request.
std::optional<uint64_t> inode_on(dev_t device, const std::string& path, bool may_be_bound = true) {
    struct statx status{};
    if (statx(AT_FDCWD, path.c_str(), AT_STATX_DONT_SYNC | AT_NO_AUTOMOUNT, STATX_INO, &status) != 0 ||
        makedev(status.stx_dev_major, status.stx_dev_minor) != device ||
        (!may_be_bound && (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0))
        return std::nullopt;
    return status.stx_ino;
}

// In a user namespace of its own, anyone could have bound any name that the kernel has cached, and made that
// its root.
bool has_trusted_mounts(pid_t thread) {
    std::error_code failure;
    return std::filesystem::equivalent(folder_of(thread) + "/ns/user", "/proc/self/ns/user", failure);
}

std::vector<std::string> mount_points_of(pid_t thread) {
    std::vector<std::string> points;
    for (const base::MountInfo& mount :
         base::read_mountinfo(std::ifstream(folder_of(thread) + "/mountinfo"))) {
        if (mount.type == "fuse.nfsrdma-fuse") points.push_back(folder_of(thread) + "/root" + mount.point);
    }
    return points;
}

struct HeldFile {
    std::string link; // in /proc
    uint64_t inode = 0;
};

// O_PATH descriptors are left out, since the kernel makes them without asking.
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

// Another thread may close any of its descriptors, or use the number for another file.
io::Descriptor borrow_open_file(pid_t thread, dev_t device, uint64_t inode) {
    for (const HeldFile& held : open_files_of(thread, device)) {
        if (held.inode != inode) continue;
        io::Descriptor file(open(held.link.c_str(), O_PATH | O_CLOEXEC));
        if (inode_on(device, "/proc/self/fd/" + std::to_string(file.get())) == inode) return file;
    }
    return {};
}

std::vector<uint64_t> starting_points_of(pid_t thread, dev_t device) {
    const bool may_be_bound = has_trusted_mounts(thread);
    std::vector<std::string> paths = may_be_bound ? mount_points_of(thread) : std::vector<std::string>();
    paths.insert(paths.end(), {folder_of(thread) + "/cwd", folder_of(thread) + "/root"});
    for (HeldFile& file : open_files_of(thread, device)) paths.push_back(std::move(file.link));

    std::vector<uint64_t> inodes;
    for (std::string& path : paths) {
        for (; path.size() < PATH_MAX; path += "/..") {
            const std::optional<uint64_t> inode = inode_on(device, path, may_be_bound);
            if (!inode || std::ranges::count(inodes, *inode) > 0) break;
            inodes.push_back(*inode);
        }
    }
    return inodes;
}

// What a thread's file says until the thread has gone to sleep.
bool is_running(std::string_view system_call) {
    return system_call.starts_with("running");
}

// The file holds the number, six arguments and two registers.
// A 32-bit program's calls have other numbers. Only those are told apart that are wrong to take for unknown.
long native_number([[maybe_unused]] long number_of_32_bit_program) {
#ifdef __x86_64__
    constexpr std::array<std::pair<long, long>, 3> numbers{
        {{85, SYS_readlink}, {305, SYS_readlinkat}, {383, SYS_statx}}};
    for (const auto& [theirs, ours] : numbers) {
        if (theirs == number_of_32_bit_program) return ours;
    }
#endif
    return -1;
}

std::optional<SystemCall> system_call_in(std::string_view text) {
    constexpr size_t argument_count = 6;
    const std::vector<std::string_view> words = text::split(text, " \n");
    // An io_uring worker has no instruction, and the other registers of whoever started it.
    if (words.size() != argument_count + 3 || words.back() == "0x0") return std::nullopt;
    SystemCall call;
    std::from_chars(words[0].begin(), words[0].end(), call.number);
    for (size_t index = 0; index < argument_count; ++index) {
        const std::string_view digits = words[index + 1].substr(2);
        std::from_chars(digits.begin(), digits.end(), call.arguments.at(index), 16);
    }
    const auto is_low = [](std::string_view address) { return address.size() <= sizeof("0xffffffff") - 1; };
    if (sizeof(long) > sizeof(uint32_t) && std::ranges::all_of(std::span(words).last(2), is_low))
        call.number = native_number(call.number);
    return call;
}

std::optional<SystemCall> await_system_call(pid_t thread) {
    constexpr int most_attempts = 2000;
    const io::Descriptor file = open_file(thread, "syscall");
    std::string text = text_of(file);
    for (int attempt = 1; attempt < most_attempts && is_running(text); ++attempt) {
        std::this_thread::sleep_for(std::chrono::microseconds(attempt));
        text = text_of(file);
    }
    return system_call_in(text);
}

// Before Linux 5.7, an execve holds the lock of its thread's syscall file throughout its lookups.
bool has_wide_exec_lock() {
    utsname system{};
    uname(&system);
    return strverscmp(std::data(system.release), "5.7") < 0;
}

using Text = std::array<char, PATH_MAX + 1>;

// Page by page, so that it never waits for one that lies beyond the string's end.
Text read_text(pid_t thread, uint64_t address) {
    Text text{};
    for (size_t done = 0; done < PATH_MAX && std::strlen(text.data()) == done;) {
        const size_t size = std::min(PATH_MAX - done, io::page_size - (address + done) % io::page_size);
        const iovec ours{&text.at(done), size};
        const iovec theirs{reinterpret_cast<void*>(address + done), size}; // NOLINT(*-int-to-ptr)
        if (process_vm_readv(thread, &ours, 1, &theirs, 1, 0) < 0) break;
        done += size;
    }
    return text;
}

void add_mount_points(const std::string& mountinfo, dev_t device, std::vector<std::string>& points) {
    const std::vector<base::MountInfo> mounts = base::read_mountinfo(std::ifstream(mountinfo));
    for (const base::MountInfo& ours : mounts) {
        if (ours.device != device) continue;
        for (const base::MountInfo& child : mounts) {
            if (child.parent_id != ours.id) continue;
            const auto below = std::filesystem::path(child.point).lexically_relative(ours.point);
            points.push_back(below == "." ? ours.root : (ours.root / below).string());
        }
    }
}

} // namespace

// In a pid namespace of its own, the daemon may have been left with its parent's /proc.
Procfs::Procfs(io::Loop& loop) : loop_(loop), reader_(loop) {
    std::error_code failure;
    knows_threads = std::filesystem::read_symlink("/proc/self", failure) == std::to_string(getpid());
    user_namespace = rpc::UserNamespace::of_process();
}

io::Task<std::vector<uint32_t>> Procfs::listed_groups(uint32_t uid) {
    return io::offload<std::vector<uint32_t>>(loop_, [uid] { return rpc::listed_groups(uid); });
}

io::Task<std::vector<std::string>> Procfs::mount_points() {
    return io::offload<std::vector<std::string>>(loop_, [this] {
        std::vector<std::string> points;
        std::set<std::filesystem::path> namespaces;
        std::error_code failure;
        add_mount_points("/proc/self/mountinfo", device, points);
        for (std::filesystem::directory_iterator entry("/proc", failure), end; !failure && entry != end;
             entry.increment(failure)) {
            std::error_code not_a_process;
            const auto name = read_symlink(entry->path() / "ns/mnt", not_a_process);
            if (!not_a_process && namespaces.insert(name).second)
                add_mount_points(entry->path() / "mountinfo", device, points);
        }
        return points;
    });
}

std::string Procfs::KeptFiles::read(pid_t thread) {
    Kept& kept = kept_[static_cast<size_t>(thread) % kept_.size()];
    std::string text = std::exchange(kept.thread, thread) == thread ? text_of(kept.file) : "";
    if (!text.empty()) return text;
    kept.file = open_file(thread, name_);
    return text_of(kept.file);
}

Process Procfs::process_of(pid_t thread) {
    const std::vector<uint64_t> ids = numbers_in(status_of(thread), "Tgid", 10);
    if (ids.empty()) return {};
    const auto id = static_cast<pid_t>(ids.front());
    std::string command = text_of(open_file(id, "comm"));
    // Nobody waits for a RELEASE, so its sender may have gone since the first read.
    if (command.empty()) return {};
    command.pop_back();
    return {id, std::move(command)};
}

std::vector<uint32_t> Procfs::groups_of(pid_t thread) {
    if (thread == 0) return {};
    const std::vector<uint64_t> groups = numbers_in(statuses_.read(thread), "Groups", 10);
    return {groups.begin(), groups.end()};
}

bool Procfs::is_being_killed(pid_t thread) {
    constexpr uint64_t harmless_by_default = bit(SIGCHLD) | bit(SIGCONT) | bit(SIGSTOP) | bit(SIGTSTP) |
                                             bit(SIGTTIN) | bit(SIGTTOU) | bit(SIGURG) | bit(SIGWINCH);
    const std::string status = status_of(thread);
    const uint64_t survived = harmless_by_default | mask_in(status, "SigIgn") | mask_in(status, "SigCgt");
    return (signals_pending(status) & ~survived) != 0;
}

// After a signal it goes on to wait uninterruptibly. One that is only pending may be for another thread.
bool Procfs::was_interrupted(pid_t thread) {
    const std::string status = status_of(thread);
    return status.find("\nState:\tD") != std::string::npos && signals_pending(status) != 0;
}

bool Procfs::is_exiting(pid_t thread) {
    const std::string status = status_of(thread);
    return !status.empty() && numbers_in(status, "VmSize", 10).empty();
}

int Procfs::protection(const std::string& name) {
    int level = 0;
    return std::ifstream("/proc/sys/fs/protected_" + name) >> level ? level : 1;
}

io::Task<bool> Procfs::can_start_at_any(pid_t thread, std::vector<uint64_t> inodes) {
    return io::offload<bool>(loop_, [this, thread, wanted = std::move(inodes)] {
        if (tgkill(getpid(), thread, 0) == 0) return true; // one of the daemon's own
        return std::ranges::find_first_of(wanted, starting_points_of(thread, device)) != wanted.end();
    });
}

// The loop may read this file, though it takes execve's lock: the thread waits for a reply, and an execve
// takes that lock only after its last lookup, and after every other thread has ended.
io::Task<std::optional<SystemCall>> Procfs::system_call_of(pid_t thread) {
    static const bool may_block = has_wide_exec_lock();
    constexpr int quick_attempts = 4;
    for (int attempt = 0; attempt < quick_attempts && !may_block; ++attempt) {
        const std::string text = system_calls_.read(thread);
        if (!is_running(text)) co_return system_call_in(text);
        sched_yield();
    }
    auto waiting =
        io::offload<std::optional<SystemCall>>(loop_, [thread] { return await_system_call(thread); });
    if (!may_block) co_return co_await waiting;
    constexpr std::chrono::milliseconds patience{100};
    io::Cancellation limit(loop_, loop_.now() + patience);
    auto limited = io::detachable(blocked_, std::move(waiting));
    const Result<std::optional<SystemCall>> call = co_await std::move(limited).under(&limit);
    co_return call.value_or(std::nullopt);
}

// Never on the loop: the page may be one of this mount's.
io::Task<std::string> Procfs::text_at(pid_t thread, uint64_t address) {
    if (is_reading_) {
        auto reading =
            io::offload<std::string>(loop_, [=] { return std::string(read_text(thread, address).data()); });
        co_return co_await reading;
    }
    if (!reader_.is_running()) CO_TRY(reader_.start("nfsrdma-helper"));
    Text text{};
    auto reading = reader_.add_and_wait([&] { text = read_text(thread, address); });
    is_reading_ = true;
    const Result<void> outcome = co_await reading;
    is_reading_ = false;
    CO_TRY(outcome);
    co_return std::string(text.data());
}

// The kernel passes on a reply that it has discarded, so only a second look shows what it has.
io::Task<bool> Procfs::stat_until_size(pid_t thread, uint64_t inode, uint64_t size) {
    return io::offload<bool>(loop_, [=, this] {
        constexpr int most_attempts = 64;
        const io::Descriptor file = borrow_open_file(thread, device, inode);
        const auto shows_size = [&](int manner) {
            struct statx status{};
            return statx(file.get(), "", AT_EMPTY_PATH | manner, STATX_SIZE, &status) == 0 &&
                   status.stx_size == size;
        };
        for (int attempt = 0; !shows_size(AT_STATX_DONT_SYNC); ++attempt) {
            if (attempt == most_attempts || !shows_size(AT_STATX_FORCE_SYNC)) return false;
        }
        return true;
    });
}

} // namespace nfsrdma::fuse
