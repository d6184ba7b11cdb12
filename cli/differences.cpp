#include "cli/differences.hpp"

#include <unistd.h>

#include "cli/acl.hpp"

namespace nfsrdma::cli {

bool has_time_of(const Attributes& copy, const Attributes& source) {
    for (uint64_t step = 1; step <= std::nano::den && copy.mtime.seconds == source.mtime.seconds;
         step *= 10) {
        if (copy.mtime.nanoseconds == source.mtime.nanoseconds / step * step) return true;
    }
    return false;
}

bool has_rights_of(const Attributes& copy, const Place& from, const Attributes& source) {
    const bool is_root = geteuid() == 0;
    const bool has_owner = source.uid != unchanged_id;
    if (has_owner && copy.uid != source.uid && is_root) return false;
    if (has_owner && copy.gid != source.gid &&
        (is_root || source.gid == getegid() || group_member(source.gid) != 0))
        return false;
    if (S_ISLNK(source.mode)) return true;
    const bool keeps_setuid =
        has_owner ? copy.uid == source.uid && copy.gid == source.gid : S_ISDIR(source.mode);
    const uint32_t mode = source.mode & (keeps_setuid ? 07777 : 01777);
    return (copy.mode & 07777) == mode || (copy.mode & 07777) == Acl(from, source.mode).narrow(mode);
}

} // namespace nfsrdma::cli
