// The flags of mount(2), and their names in the mount table.
#pragma once

#include <sys/mount.h>

#include <array>

#include "lib/base/mountinfo.hpp"
#include "lib/config/options.hpp"

namespace nfsrdma::fuse {

inline constexpr unsigned long flags_by_default = MS_NOSUID | MS_NODEV;
inline constexpr unsigned long restricting_flags =
    MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC | MS_NOSYMFOLLOW;

inline constexpr std::array<std::pair<unsigned long, const char*>, 11> flag_names{{
    {MS_RDONLY, "ro"},
    {MS_NOSUID, "nosuid"},
    {MS_NODEV, "nodev"},
    {MS_NOEXEC, "noexec"},
    {MS_NOSYMFOLLOW, "nosymfollow"},
    {MS_SYNCHRONOUS, "sync"},
    {MS_DIRSYNC, "dirsync"},
    {MS_NOATIME, "noatime"},
    {MS_NODIRATIME, "nodiratime"},
    {MS_RELATIME, "relatime"},
    {MS_LAZYTIME, "lazytime"},
}};

// Between commas.
inline std::string names_of(unsigned long flags) {
    std::string list;
    for (const auto& [bit, name] : flag_names) {
        if ((flags & bit) != 0) list.append(list.empty() ? "" : ",").append(name);
    }
    return list;
}

inline unsigned long flags_of(const base::MountInfo& mount) {
    unsigned long flags = 0;
    for (const auto& [bit, name] : flag_names) flags |= mount.has(name) ? bit : 0;
    return (flags & (MS_NOATIME | MS_RELATIME)) != 0 ? flags : flags | MS_STRICTATIME;
}

// `unless_named` holds those that are on where the options do not turn them off.
inline unsigned long flags_for(const Options& options, unsigned long unless_named) {
    unsigned long flags = (unless_named & ~options.mount.flags_off) | options.mount.flags_on;
    if (options.read_only) flags |= MS_RDONLY;
    if (options.synchronous) flags |= MS_SYNCHRONOUS;
    return flags;
}

} // namespace nfsrdma::fuse
