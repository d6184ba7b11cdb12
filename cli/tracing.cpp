#include "cli/tracing.hpp"

#include "lib/base/ring_folder.hpp"

namespace nfsrdma::cli {

// The library has logged the exact cause.
std::optional<Finding> own_tracing_problem() {
    const std::string folder = base::ring_folder_prefix + std::to_string(base::outer_uid());
    if (!base::matching(fmt::format("{}/{}-*.ring", folder, getpid())).empty()) return std::nullopt;
    struct statvfs space{};
    const std::string room = statvfs("/dev/shm", &space) == 0
                                 ? fmt::format("has {} KiB free", space.f_bavail * space.f_frsize / 1024)
                                 : "is missing";
    return problem(false,
                   "nfsrdma-stat cannot see a client here: no ring could be made in /dev/shm, which " + room,
                   "a ring takes a little over 2 MiB for each thread: make room, raise ulimit -f, and check "
                   "that only this user may use " +
                       folder);
}

std::optional<Finding> tracing_problem(const Mounted& mounted) {
    const std::optional<base::RingObstacle> obstacle = base::obstacle_to_ring(mounted.info);
    if (!obstacle) return std::nullopt;
    return problem(false, fmt::format("nfsrdma-stat cannot see {}: {}", mounted.info.point, obstacle->cause),
                   obstacle->remedy);
}

} // namespace nfsrdma::cli
