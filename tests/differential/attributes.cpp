// Moves that read and change attributes.
#include "tests/differential/moves.hpp"

namespace nfsrdma::differential {
namespace {

std::string at_flags_text(int flags) {
    return flags_text(flags, {{AT_SYMLINK_NOFOLLOW, "NOFOLLOW"}, {AT_STATX_FORCE_SYNC, "FORCE_SYNC"}});
}

// Linux's client can go on showing the mode that an open file had before its NFSv4 ACL was set.
bool is_mode_from_before_acl(const Side& side, const Node* node, mode_t mode) {
    if (!side.reads_acls || node == nullptr || ((node->status.st_mode ^ mode) & 0777) == 0) return false;
    return side.is_kernels_client();
}

bool shows_old_mode(const Actor& actor, const Place& place, int flags) {
    struct statx status{};
    return actor.side.is_kernels_client() &&
           statx(place.base(actor), place.name(actor).c_str(), flags | AT_STATX_DONT_SYNC, STATX_BASIC_STATS,
                 &status) == 0 &&
           is_mode_from_before_acl(actor.side, actor.side.tree.with_inode(status.stx_ino), status.stx_mode);
}

// Nor does it always notice that a write has cleared a set-id bit.
bool has_cleared_set_id(const Side& side, const Node* node, mode_t mode) {
    struct stat now{};
    return (mode & 06000) != 0 && node != nullptr &&
           lstat(joined(side.on_server, node->path).c_str(), &now) == 0 &&
           (mode & ~now.st_mode & 06000) != 0 && side.is_kernels_client();
}

Outcome describe(const Side& side, const struct statx& status, bool with_atime) {
    const ino_t inode = status.stx_ino;
    // The server may have given a removed file's number to a new one.
    const Node* node = status.stx_nlink > 0 ? side.tree.with_inode(inode) : nullptr;
    const bool is_named = node != nullptr && side.tree.at(node->path) != nullptr;
    const auto if_sure = [](bool is_sure, const std::string& value) { return is_sure ? value : unknown; };
    Outcome outcome;
    outcome.with("inode of", is_named ? "/" + shown(node->path) : "no name")
        .with("type", type_text(status.stx_mode))
        .with("mode", if_sure(!is_mode_from_before_acl(side, node, status.stx_mode),
                              fmt::format("{:04o}", status.stx_mode & 01777)))
        .with("set-id",
              if_sure(!side.has_unsynced_stores(inode) && !has_cleared_set_id(side, node, status.stx_mode),
                      fmt::format("{:04o}", status.stx_mode & 06000)))
        .with("uid", status.stx_uid)
        .with("gid", status.stx_gid)
        .with("links", if_sure(side.has_sure_links(inode), std::to_string(status.stx_nlink)))
        .with("size", if_sure(!S_ISDIR(status.stx_mode), std::to_string(status.stx_size)))
        .with("mtime", if_sure(side.has_sure_time(inode, status.stx_mode),
                               time_text(status.stx_mtime.tv_sec, status.stx_mtime.tv_nsec)))
        .with("ctime", time_text(status.stx_ctime.tv_sec, status.stx_ctime.tv_nsec));
    if (S_ISCHR(status.stx_mode) || S_ISBLK(status.stx_mode))
        outcome.with("device", fmt::format("{}:{}", status.stx_rdev_major, status.stx_rdev_minor));
    if (with_atime) outcome.with("atime", time_text(status.stx_atime.tv_sec, status.stx_atime.tv_nsec));
    return outcome;
}

timespec any_time(Episode& episode) {
    simulation::Dice& dice = episode.dice;
    if (dice.percent(30)) return {0, dice.pick<long>({UTIME_NOW, UTIME_OMIT})};
    const long nanoseconds = dice.pick<long>({0, 1, 123'456'789, 999'999'999});
    if (dice.percent(30) && episode.has(Family::far_times))
        return {dice.pick<time_t>({-1, -1'000'000'000, 1LL << 32, 1LL << 33, 1LL << 40}), nanoseconds};
    if (dice.percent(15)) return {dice.pick<time_t>({0, 1LL << 31, (1LL << 32) - 2}), nanoseconds};
    return {static_cast<time_t>(dice.below(1'500'000'000)), nanoseconds};
}

std::string given_time_text(const timespec& time) {
    if (time.tv_nsec == UTIME_NOW) return "UTIME_NOW";
    return time.tv_nsec == UTIME_OMIT ? "UTIME_OMIT" : time_text(time.tv_sec, time.tv_nsec);
}

int any_following(Episode& episode) {
    return episode.dice.percent(35) ? AT_SYMLINK_NOFOLLOW : 0;
}

} // namespace

Outcome with_servers_verdict(Outcome outcome, const Actor& actor, const Node& node, int mode, int flags) {
    if (outcome.error != EACCES) return outcome;
    const std::string path = joined(actor.side.on_server, node.path);
    return outcome.whether("allowed on the server", faccessat(AT_FDCWD, path.c_str(), mode, flags) == 0);
}

void stat_as(Episode& episode, size_t user, const Place& place, int flags, bool with_atime) {
    episode.make(user, place.empty_flag() != 0 ? "fstat" : "stat",
                 fmt::format("{}, {}", place.text(), at_flags_text(flags)), Effect::none, [=](Actor& actor) {
                     struct statx status{};
                     const int result = statx(place.base(actor), place.name(actor).c_str(),
                                              flags | place.empty_flag(), STATX_BASIC_STATS, &status);
                     return result < 0 ? status_of(result) : describe(actor.side, status, with_atime);
                 });
}

void examine(Episode& episode) {
    const Target target = episode.target_or_descriptor();
    const int flags = any_following(episode);
    stat_as(episode, target.user, target.place,
            episode.dice.percent(10) ? flags | AT_STATX_FORCE_SYNC : flags);
}

void check_access(Episode& episode) {
    const Target target = episode.target_or_descriptor();
    const Place& place = target.place;
    const int mode = episode.dice.pick({F_OK, R_OK, R_OK, W_OK, W_OK, X_OK, R_OK | W_OK});
    const int flags = any_following(episode);
    episode.make(
        target.user, "access",
        fmt::format("{}, {}, {}", place.text(),
                    flags_text(mode, {{R_OK, "R_OK"}, {W_OK, "W_OK"}, {X_OK, "X_OK"}}), at_flags_text(flags)),
        Effect::none, [=](Actor& actor) {
            const int at_flags = flags | place.empty_flag();
            Outcome outcome =
                status_of(faccessat(place.base(actor), place.name(actor).c_str(), mode, at_flags));
            if (outcome.error == EACCES)
                outcome.with("mode from before its ACL",
                             mode == X_OK && shows_old_mode(actor, place, at_flags) ? "yes" : unknown);
            return with_servers_verdict(outcome, actor, target.node, mode, flags);
        });
}

void change_mode(Episode& episode) {
    const Target target = episode.target_or_descriptor();
    const Place& place = target.place;
    const mode_t mode = episode.any_mode(target.node.is(S_IFDIR));
    episode.make(target.user, "chmod", fmt::format("{}, {:04o}", place.text(), mode), Effect::tree,
                 [=](Actor& actor) {
                     if (place.empty_flag() != 0) return status_of(fchmod(place.base(actor), mode));
                     return status_of(fchmodat(place.base(actor), place.name(actor).c_str(), mode, 0));
                 });
}

void change_owner(Episode& episode) {
    simulation::Dice& dice = episode.dice;
    Target target = episode.target_or_descriptor();
    if (dice.percent(40)) {
        const std::optional<Node> node = episode.any_node();
        if (node) target = {root, episode.place_of(root, node->path), *node};
    }
    const Place& place = target.place;
    constexpr auto unchanged = static_cast<uid_t>(-1);
    const User& other = users.at(dice.below(users.size()));
    const uid_t uid = dice.percent(target.user == root ? 70 : 15) ? other.uid : unchanged;
    const auto gid = dice.pick<gid_t>({unchanged, team, users.at(target.user).gid, other.gid});
    const int flags = any_following(episode);
    episode.make(target.user, "chown",
                 fmt::format("{}, {}, {}, {}", place.text(), static_cast<int>(uid), static_cast<int>(gid),
                             at_flags_text(flags)),
                 Effect::tree, [=](Actor& actor) {
                     return status_of(fchownat(place.base(actor), place.name(actor).c_str(), uid, gid,
                                               flags | place.empty_flag()));
                 });
}

void change_times(Episode& episode) {
    const Target target = episode.target_or_descriptor();
    const Place& place = target.place;
    std::array<timespec, 2> times{any_time(episode), any_time(episode)};
    if (episode.dice.percent(15)) times.fill({0, UTIME_NOW});
    const int flags = any_following(episode);
    if (!episode.has(Family::times_over_stores)) sync_mappings(episode, 0);
    const bool changed =
        episode.make(target.user, "utimensat",
                     fmt::format("{}, {}, {}, {}", place.text(), given_time_text(times[0]),
                                 given_time_text(times[1]), at_flags_text(flags)),
                     Effect::state, [=](Actor& actor) {
                         return status_of(utimensat(place.base(actor), place.name(actor).c_str(),
                                                    times.data(), flags | place.empty_flag()));
                     });
    // Only now is the access time sure: whether a later read changes it depends on the cache.
    if (changed && times[0].tv_nsec != UTIME_OMIT && episode.dice.percent(50))
        stat_as(episode, target.user, place, flags, true);
}

void change_umask(Episode& episode) {
    const auto mask = episode.dice.pick<mode_t>({0, 002, 022, 022, 027, 077, 0222});
    episode.make(episode.any_user(), "umask", fmt::format("{:04o}", mask), Effect::state,
                 [mask](Actor&) { return count_of(umask(mask)); });
}

} // namespace nfsrdma::differential
