#include "fuse/mount_point.hpp"

#include <fmt/core.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include <fstream>

#include "fuse/fusermount.hpp"

namespace nfsrdma::fuse {
namespace {

constexpr unsigned minor_bits = 20;
constexpr unsigned statx_unique_mount_id = 0x4000; // STATX_MNT_ID_UNIQUE

bool is_at(const std::string& mountpoint, const MountId& id) {
    return mount_at(mountpoint).value_or(MountId()) == id && id.device != 0;
}

Result<void> unmount(const std::string& mountpoint, bool even_if_busy) {
    if (umount2(mountpoint.c_str(), UMOUNT_NOFOLLOW | (even_if_busy ? MNT_DETACH : 0)) == 0) return {};
    return errno == EPERM ? unmount_as_user(mountpoint, even_if_busy) : Error(Layer::system, errno);
}

// Where the system has not mounted fusectl, root can have it without a mount point.
io::Descriptor open_connections() {
    const io::Descriptor context(fsopen("fusectl", FSOPEN_CLOEXEC));
    if (context && fsconfig(context.get(), FSCONFIG_CMD_CREATE, nullptr, nullptr, 0) == 0)
        return io::Descriptor(fsmount(context.get(), FSMOUNT_CLOEXEC, 0));
    return io::Descriptor(open("/sys/fs/fuse/connections", O_PATH | O_CLOEXEC));
}

} // namespace

// With an empty mask FUSE gives the device even to a user whom the mount does not serve.
Result<MountId> mount_at(const std::string& mountpoint) {
    constexpr int flags = AT_STATX_DONT_SYNC | AT_NO_AUTOMOUNT;
    struct statx status{};
    if (statx(AT_FDCWD, mountpoint.c_str(), flags, statx_unique_mount_id, &status) != 0 &&
        statx(AT_FDCWD, mountpoint.c_str(), flags, 0, &status) != 0)
        return Error::from_errno(mountpoint);
    return MountId{makedev(status.stx_dev_major, status.stx_dev_minor),
                   (status.stx_mask & statx_unique_mount_id) != 0 ? status.stx_mnt_id : 0};
}

Result<void> probe(const std::string& mountpoint) {
    struct stat status{};
    if (stat(mountpoint.c_str(), &status) != 0) return Error::from_errno("the new mount does not answer");
    return {};
}

void set_read_ahead(dev_t device, size_t bytes) {
    std::ofstream(fmt::format("/sys/class/bdi/{}:{}/read_ahead_kb", major(device), minor(device)))
        << bytes / 1024;
}

// A reconfiguration does that even if it changes nothing.
Result<void> drop_unused_inodes(const std::string& mountpoint, const MountId& id) {
    if (!is_at(mountpoint, id)) return Error(Layer::system, EBUSY, "it has been detached, moved or covered");
    TRY_ASSIGN(const io::Descriptor context,
               io::Descriptor::adopt(fspick(AT_FDCWD, mountpoint.c_str(), FSPICK_CLOEXEC), "fspick"));
    if (fsconfig(context.get(), FSCONFIG_CMD_RECONFIGURE, nullptr, nullptr, 0) != 0)
        return Error::from_errno("fsconfig");
    return {};
}

Result<void> unmount_if_idle(const std::string& mountpoint, const MountId& id) {
    TRY_ASSIGN(const MountId topmost, mount_at(mountpoint));
    if (topmost != id) return Error(Layer::system, EBUSY, "it has been detached, moved or covered");
    return unmount(mountpoint, false);
}

// A request that the dying daemon leaves unread fails with ECONNABORTED, and a later one with ENOTCONN.
void detach_if_dead(const std::string& mountpoint, const MountId& id) {
    struct statfs space{};
    if (is_at(mountpoint, id) && statfs(mountpoint.c_str(), &space) != 0 &&
        (errno == ENOTCONN || errno == ECONNABORTED))
        (void)unmount(mountpoint, true);
}

dev_t device_of_connection(unsigned number) {
    return makedev(number >> minor_bits, number & ((1U << minor_bits) - 1));
}

AbortSwitch::AbortSwitch(std::string mountpoint, const MountId& id)
    : mountpoint_(std::move(mountpoint)), id_(id) {
    const std::string name = fmt::format("{}/abort", major(id.device) << minor_bits | minor(id.device));
    if (id.device != 0)
        file_ = io::Descriptor(openat(open_connections().get(), name.c_str(), O_WRONLY | O_CLOEXEC));
}

// A user namespace cannot mount fusectl, but newer kernels let its root force an unmount. That ends the
// connection first, and then fails because the mount is held open here.
void AbortSwitch::pull() const {
    if (file_) return (void)!write(file_.get(), "1", 1);
    if (id_.unique == 0) return;
    const io::Descriptor held(open(mountpoint_.c_str(), O_PATH | O_CLOEXEC));
    if (held && is_at(mountpoint_, id_)) umount2(mountpoint_.c_str(), MNT_FORCE | UMOUNT_NOFOLLOW);
}

} // namespace nfsrdma::fuse
