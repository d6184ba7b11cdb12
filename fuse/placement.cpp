#include "fuse/placement.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include "fuse/mount_flags.hpp"
#include "lib/base/mount_record.hpp"

namespace nfsrdma::fuse {
namespace {

// mount(2) cuts its options off at a page.
constexpr size_t longest_kernel_options = 4095;
// The others that it lacks change nothing on NFS, whose server keeps the times.
constexpr unsigned long flags_for_fusermount = restricting_flags | MS_SYNCHRONOUS | MS_DIRSYNC | MS_NOATIME;

std::string labels_in(const MountOptions& options) {
    std::string list;
    for (const auto& [name, label] : options.labels) list += fmt::format(",{}=\"{}\"", name, label);
    return list;
}

Result<io::Descriptor> mount_through_fusermount(const Placement& placement, const std::string& common,
                                                const Warn& warn) {
    const unsigned long flags = placement.flags;
    const std::string list =
        fmt::format("subtype=nfsrdma-fuse,{}{}{}{}{}", (flags & MS_RDONLY) != 0 ? "" : "rw,",
                    (flags & MS_NOSUID) != 0 ? "" : "suid,", (flags & MS_NODEV) != 0 ? "" : "dev,",
                    (flags & MS_NOEXEC) != 0 ? "" : "exec,", names_of(flags & flags_for_fusermount));
    auto device = mount_as_user(placement.source, placement.point,
                                list.substr(0, list.find_last_not_of(',') + 1) + common, warn);
    if (device) return device;
    if (device.error().code() == ENOENT) return device.error().with_remedy("install fuse3, or mount as root");
    const std::string said = device.error().message();
    if (said.find("user_allow_other") != std::string::npos) return device;
    return device.error().with_remedy(
        said.find("unknown option") != std::string::npos
            ? "with this version of it, that option is for root alone"
            : "mount as root, or on a folder of your own with access to /dev/fuse");
}

Result<io::Descriptor> mount_device(const Placement& placement, const MountOptions& options, bool is_shared,
                                    const Warn& warn) {
    auto device = io::Descriptor::adopt(open("/dev/fuse", O_RDWR | O_CLOEXEC), "cannot open /dev/fuse");
    if (!device)
        return device.error().with_remedy("load the module fuse, and give this user or container the device");

    const std::string labels = labels_in(options);
    const std::string common = (is_shared ? ",allow_other" : "") + labels;
    const std::string list = fmt::format("fd={},rootmode={:o},user_id={},group_id={}{}", device->get(),
                                         S_IFDIR, getuid(), getgid(), common);
    if (list.size() > longest_kernel_options)
        return Error(Layer::usage, E2BIG, "the SELinux contexts are too long");
    if (mount(placement.source.c_str(), placement.point.c_str(), std::string(base::own_mount_type).c_str(),
              placement.flags, list.c_str()) == 0)
        return device;
    const int code = errno;
    if (code == EPERM) return mount_through_fusermount(placement, common, warn);
    if (labels.empty() || (code != EINVAL && code != EACCES)) return Error(Layer::system, code);
    return Error::from_errno("the kernel refuses " + labels.substr(1), code)
        .with_remedy("check that SELinux is enabled, and that its policy allows that");
}

} // namespace

Result<void> mount_fuse(Placement& placement, const MountOptions& options, bool is_shared, const Warn& warn) {
    auto device = mount_device(placement, options, is_shared, warn);
    if (!device) return device.error().prefixed("cannot mount on " + placement.point);
    placement.device = std::move(*device);
    TRY_ASSIGN(placement.id, mount_at(placement.point));
    return {};
}

} // namespace nfsrdma::fuse
