#include "lib/core/mount_table.hpp"

#include <mntent.h>

#include <memory>

namespace nfsrdma {

std::vector<MountEntry> read_mount_table(const std::string& path) {
    constexpr int longest_line = 16384;
    const std::unique_ptr<FILE, int (*)(FILE*)> table(setmntent(path.c_str(), "re"), endmntent);
    std::vector<char> line(longest_line);
    std::vector<MountEntry> mounts;
    for (mntent entry{}; table && getmntent_r(table.get(), &entry, line.data(), longest_line) != nullptr;)
        mounts.push_back({entry.mnt_fsname, entry.mnt_dir, entry.mnt_type});
    return mounts;
}

} // namespace nfsrdma
