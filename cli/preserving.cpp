#include "cli/preserving.hpp"

#include <unistd.h>

namespace nfsrdma::cli {

uint32_t hand_over(const SetOwner& set_owner, const Attributes& source, const Place& final_place) {
    if (source.uid == unchanged_id) return source.mode & (S_ISDIR(source.mode) ? 07777 : 01777);
    if (set_owner(source.uid, source.gid)) return source.mode & 07777;
    set_owner(unchanged_id, source.gid);
    if (geteuid() == 0) {
        complain(
            Failure(EPERM, "keep the owner of", final_place.describe(),
                    "Operation not permitted; where root is squashed, use sync --no-owner, or cp without -p")
                .what());
    }
    return source.mode & 01777;
}

void preserve_by_name(const Place& place, const Place& final_place, const Attributes& source,
                      const Acl& acl) {
    place.tree->set_times(place.path, source);
    const SetOwner set_owner = [&](uint32_t uid, uint32_t gid) {
        return place.tree->set_owner(place.path, uid, gid);
    };
    const uint32_t mode = hand_over(set_owner, source, final_place);
    if (S_ISLNK(source.mode)) return;
    acl.give_to(place, (source.mode & S_IFMT) | mode,
                [&](uint32_t bits) { place.tree->set_mode(place.path, bits); });
}

void copy_user_xattrs(const Place& from, const Place& to, const Place& final_place) {
    for (const auto& [name, value] : from.tree->user_xattrs(from.path)) {
        if (to.tree->set_xattr(to.path, name, value)) continue;
        return complain(
            Failure(EOPNOTSUPP, "keep the xattrs of", final_place.describe(),
                    name + " was refused; a server needs NFS 4.2 for them, and -rp leaves them out")
                .what());
    }
}

void make_node(const Place& place, const Place& from, const Attributes& source, uint32_t permissions) {
    if (S_ISLNK(source.mode)) return place.tree->make_link(place.path, from.tree->read_link(from.path));
    Attributes node = source;
    node.mode = (node.mode & S_IFMT) | permissions;
    place.tree->make_special(place.path, node);
}

} // namespace nfsrdma::cli
