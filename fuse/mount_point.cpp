#include "fuse/mount_point.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <fstream>

namespace nfsrdma::fuse {
namespace {

Result<void> unmount_as_user(std::string mountpoint) {
    std::string program = "fusermount3";
    std::string flags = "-uq";
    const std::array<char*, 4> words{program.data(), flags.data(), mountpoint.data(), nullptr};
    pid_t child = 0;
    if (const int code = posix_spawnp(&child, program.c_str(), nullptr, nullptr, words.data(), environ))
        return Error::from_errno(program, code);
    int status = 0;
    if (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child && status == 0) return {};
    return Error(Layer::system, EBUSY);
}

} // namespace

Result<dev_t> device_at(const std::string& mountpoint) {
    struct statx status{};
    if (statx(AT_FDCWD, mountpoint.c_str(), AT_STATX_DONT_SYNC | AT_NO_AUTOMOUNT, 0, &status) != 0)
        return Error::from_errno(mountpoint);
    return makedev(status.stx_dev_major, status.stx_dev_minor);
}

Result<void> probe(const std::string& mountpoint, size_t read_ahead) {
    struct stat status{};
    if (stat(mountpoint.c_str(), &status) != 0) return Error::from_errno("the new mount does not answer");
    std::ofstream(
        fmt::format("/sys/class/bdi/{}:{}/read_ahead_kb", major(status.st_dev), minor(status.st_dev)))
        << read_ahead / 1024;
    return {};
}

Result<void> unmount_if_idle(const std::string& mountpoint, dev_t device) {
    TRY_ASSIGN(const dev_t topmost, device_at(mountpoint));
    if (topmost != device) return Error(Layer::system, EBUSY, "it has been detached, moved or covered");
    if (umount2(mountpoint.c_str(), UMOUNT_NOFOLLOW) == 0) return {};
    return errno == EPERM ? unmount_as_user(mountpoint) : Error(Layer::system, errno);
}

} // namespace nfsrdma::fuse
