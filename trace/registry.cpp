#include "trace/registry.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>

#include "lib/base/ring_folder.hpp"

namespace nfsrdma::trace {
namespace {

constexpr size_t crashed_rings_kept = 4;
constexpr time_t crashed_ring_lifetime = time_t{24} * 60 * 60;

// Writing through a mapping does not advance a file's time, so that says nothing of when its client crashed.
// Whoever first finds the ring abandoned sets the time, and the sticky bit to say so.
time_t abandoned_since(int fd, const struct stat& status) {
    if ((status.st_mode & S_ISVTX) != 0) return status.st_mtime;
    futimens(fd, nullptr);
    fchmod(fd, status.st_mode | S_ISVTX);
    return time(nullptr);
}

bool is_of_mount(int fd) {
    char first = '\0';
    return pread(fd, &first, 1, offsetof(RingFile, mountpoint)) == 1 && first != '\0';
}

struct flock slot_lock(int slot) {
    return {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = slot, .l_len = 1, .l_pid = 0};
}

} // namespace

std::string own_ring_folder() {
    const std::string folder = base::ring_folder_prefix + std::to_string(base::outer_uid());
    if (mkdir(folder.c_str(), 0700) != 0 && errno != EEXIST) return "";
    struct stat status{};
    const bool is_private = lstat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
                            status.st_uid == geteuid() && (status.st_mode & 077) == 0;
    return is_private ? folder : "";
}

std::vector<std::string> ring_files() {
    return base::matching(base::ring_folder_prefix +
                          (geteuid() == 0 ? "*" : std::to_string(base::outer_uid())) + "/*.ring");
}

void remove_stale_rings() {
    const std::string folder = own_ring_folder();
    if (folder.empty()) return;
    struct Crashed {
        time_t found;
        time_t made; // tells apart those that are found together
        std::string path;
        bool is_of_mount;
    };
    std::vector<Crashed> crashed;
    for (const std::string& path : base::matching(folder + "/*.ring")) {
        const int fd = open(path.c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW);
        if (fd < 0) continue;
        struct stat status{};
        // An empty file is a ring whose client is about to take its lock.
        if (fstat(fd, &status) == 0 && status.st_size > 0 && !slot_is_held_elsewhere(fd, client_slot)) {
            crashed.push_back({abandoned_since(fd, status), status.st_mtime, path, is_of_mount(fd)});
        }
        close(fd);
    }
    std::ranges::sort(crashed, std::greater{},
                      [](const Crashed& ring) { return std::pair(ring.found, ring.made); });
    size_t mounts = 0;
    size_t programs = 0;
    for (const Crashed& ring : crashed) {
        size_t& of_its_kind = ring.is_of_mount ? mounts : programs;
        if (++of_its_kind > crashed_rings_kept || time(nullptr) - ring.found > crashed_ring_lifetime)
            unlink(ring.path.c_str());
    }
}

bool claim_slot(int ring_fd, int slot) {
    struct flock lock = slot_lock(slot);
    return fcntl(ring_fd, F_OFD_SETLK, &lock) == 0;
}

void release_slot(int ring_fd, int slot) {
    struct flock lock = slot_lock(slot);
    lock.l_type = F_UNLCK;
    fcntl(ring_fd, F_OFD_SETLK, &lock);
}

bool slot_is_held_elsewhere(int ring_fd, int slot) {
    struct flock lock = slot_lock(slot);
    return fcntl(ring_fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

void clear_slot(RingFile& ring, int slot) {
    for (auto& event_switch : ring.switches) event_switch.fetch_and(static_cast<uint8_t>(~(1U << slot)));
}

} // namespace nfsrdma::trace
