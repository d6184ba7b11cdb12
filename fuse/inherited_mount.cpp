#include "fuse/inherited_mount.hpp"

#include <fmt/core.h>
#include <linux/major.h>
#include <poll.h>
#include <sys/stat.h>

#include "fuse/mount_flags.hpp"

namespace nfsrdma::fuse {
namespace {

constexpr unsigned fuse_minor = 229;

Result<io::Descriptor> take_over(int descriptor) {
    struct stat status{};
    if (fstat(descriptor, &status) != 0) return Error(Layer::usage, EBADF, "that descriptor is not open");
    if (!S_ISCHR(status.st_mode) || status.st_rdev != makedev(MISC_MAJOR, fuse_minor))
        return Error(Layer::usage, EINVAL, "that descriptor is not /dev/fuse");
    if ((fcntl(descriptor, F_GETFL) & O_ACCMODE) != O_RDWR)
        return Error(Layer::usage, EBADF, "that descriptor is not open for both reading and writing");
    pollfd state{descriptor, POLLIN, 0};
    poll(&state, 1, 0);
    if ((state.revents & POLLERR) != 0)
        return Error(Layer::usage, ENODEV, "that descriptor is not mounted").with_remedy("mount it first");
    // Mounting queues an INIT.
    if ((state.revents & POLLIN) == 0) return served_before();

    // Going into the background replaces the standard streams.
    auto moved = io::Descriptor::adopt(fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1), "dup");
    if (descriptor > STDERR_FILENO) {
        close(descriptor);
    } else {
        dup2(io::Descriptor(open("/dev/null", O_RDWR | O_CLOEXEC)).get(), descriptor);
    }
    return moved;
}

// Linux 6.16 and later tell.
std::optional<unsigned> connection_of(int device) {
    std::ifstream details(fmt::format("/proc/self/fdinfo/{}", device));
    unsigned number = 0;
    for (std::string word; details >> word;) {
        if (word == "fuse_connection:" && details >> number) return number;
    }
    return std::nullopt;
}

// Those that the parent alone can give a mount, and that it lacks or may lack.
std::string unmet_demands(const MountOptions& asked, const std::optional<base::MountInfo>& mount) {
    std::string list = names_of(asked.flags_on & restricting_flags & ~(mount ? flags_of(*mount) : 0));
    const auto add = [&list](const std::string& name) { list += (list.empty() ? "" : ",") + name; };
    for (const auto& [name, label] : asked.labels) {
        if (!mount || mount->option(name) != label) add(name);
    }
    if (asked.allow_other == false && (!mount || mount->has("allow_other"))) add("noallow_other");
    return list;
}

} // namespace

Error served_before() {
    return Error(Layer::usage, EBUSY, "another daemon has served that mount").with_remedy("mount it afresh");
}

Result<void> settle_on(Placement& placement, const std::optional<base::MountInfo>& mount, const Warn& warn) {
    const std::string unmet = unmet_demands(placement.demands, mount);
    if (!mount) {
        if (!unmet.empty())
            warn(fmt::format("{} is up to the program that mounted {}, and cannot be checked from here",
                             unmet, placement.point));
        return {};
    }
    placement.point = mount->point;
    placement.id.device = mount->device;
    if (unmet.empty()) return {};
    return Error(Layer::usage, EINVAL, fmt::format("{} was mounted without {}", mount->point, unmet))
        .with_remedy("only the program that mounts can set that");
}

Result<Placement> inherit_mount(int descriptor, Options& options, const Warn& warn) {
    if (options.mount.auto_unmount)
        return Error(Layer::usage, EINVAL, "only its parent unmounts it")
            .with_remedy("leave out auto_unmount");
    Placement placement{
        .point = fmt::format("/dev/fd/{}", descriptor), .is_inherited = true, .demands = options.mount};
    TRY_ASSIGN(placement.device, take_over(descriptor));
    std::optional<base::MountInfo> mount;
    if (const std::optional<unsigned> connection = connection_of(placement.device.get())) {
        placement.id.device = device_of_connection(*connection);
        const std::vector<base::MountInfo> mounts = base::read_mountinfo();
        const auto listed = std::ranges::find(mounts, placement.id.device, &base::MountInfo::device);
        if (listed != mounts.end()) mount = *listed;
        TRY(settle_on(placement, mount, warn));
    }
    // Taking a shared mount for a private one would show one user's cached attributes and links to another.
    options.mount.allow_other = !mount || mount->has("allow_other");
    return placement;
}

} // namespace nfsrdma::fuse
