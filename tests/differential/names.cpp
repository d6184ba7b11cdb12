// Moves that make, move and remove names.
#include <sys/sysmacros.h>

#include <climits>
#include <cstdio>

#include "tests/differential/moves.hpp"

namespace nfsrdma::differential {

// FUSE does not say that these hold a file, so a daemon can keep nothing of it but its attributes.
void examine_and_close_removed(Episode& episode) {
    const auto is_open_on_server = [](const Opened& it) { return it.type == S_IFREG && !it.is_path(); };
    const auto is_removed = [&](const Opened& it) {
        return !is_open_on_server(it) && it.type != S_IFDIR && episode.model.once_silly.contains(it.inode);
    };
    for (const Opened& file : episode.all_opened(is_removed)) {
        const auto keeps_it = [&](const Opened& it) {
            return it.inode == file.inode && is_open_on_server(it);
        };
        if (!episode.all_opened(keeps_it).empty()) continue;
        stat_as(episode, file.user, {"", file.slot}, 0);
        episode.close(file.user, file.slot);
    }
}

void make_directory(Episode& episode) {
    if (episode.is_crowded()) return remove_name(episode);
    const Target target = episode.new_target();
    const Place& place = target.place;
    const mode_t mode = episode.any_mode(true);
    episode.make(
        target.user, "mkdir", fmt::format("{}, {:04o}", place.text(), mode), Effect::tree,
        [=](Actor& actor) { return status_of(mkdirat(place.base(actor), place.name(actor).c_str(), mode)); });
}

void make_special(Episode& episode) {
    if (episode.is_crowded()) return remove_name(episode);
    const Target target = episode.new_target();
    const Place& place = target.place;
    auto type = episode.dice.pick<mode_t>({S_IFIFO, S_IFIFO, S_IFSOCK, S_IFREG});
    if (episode.dice.percent(target.user == root ? 50 : 5))
        type = episode.dice.pick<mode_t>({S_IFCHR, S_IFBLK});
    const mode_t mode = episode.any_mode(false);
    // No driver has these numbers.
    const dev_t device = episode.dice.pick({makedev(60, 1), makedev(4000, 70000)});
    episode.make(
        target.user, "mknod", fmt::format("{}, {}, {:04o}", place.text(), type_text(type), mode),
        Effect::tree, [=](Actor& actor) {
            return status_of(mknodat(place.base(actor), place.name(actor).c_str(), type | mode, device));
        });
}

// No link leads upwards, so no call can leave the episode's folder.
void make_symlink(Episode& episode) {
    if (episode.is_crowded()) return remove_name(episode);
    const Target target = episode.new_target();
    const Place& place = target.place;
    const std::optional<Node> node = episode.any_node();
    std::string text = node && episode.dice.percent(85) ? node->path : episode.new_path();
    const std::string directory = parent_of(target.node.path) + "/";
    if (text.starts_with(directory)) text.erase(0, directory.size());
    if (episode.dice.percent(4)) text.resize(episode.dice.pick<size_t>({1024, 1025, PATH_MAX - 1}), 'y');
    episode.make(target.user, "symlink", fmt::format("\"{}\", {}", shown(text), place.text()), Effect::tree,
                 [=](Actor& actor) {
                     return status_of(symlinkat(text.c_str(), place.base(actor), place.name(actor).c_str()));
                 });
}

void read_symlink(Episode& episode) {
    if (!episode.any_node(S_IFLNK)) return;
    const Target target = episode.target(S_IFLNK);
    const Place& place = target.place;
    episode.make(target.user, "readlink", place.text(), Effect::none, [=](Actor& actor) {
        std::string text(PATH_MAX, '\0');
        const ssize_t size =
            readlinkat(place.base(actor), place.name(actor).c_str(), text.data(), text.size());
        return size < 0 ? status_of(size) : Outcome().with("target", text.erase(static_cast<size_t>(size)));
    });
}

void make_link(Episode& episode) {
    if (episode.is_crowded()) return remove_name(episode);
    const Target source = episode.dice.percent(70) ? episode.target(S_IFREG) : episode.target_or_descriptor();
    const Place& from = source.place;
    const Place to = episode.place_of(source.user, episode.new_path());
    const int flags = episode.dice.percent(25) ? AT_SYMLINK_FOLLOW : 0;
    episode.make(
        source.user, "link",
        fmt::format("{}, {}, {}", from.text(), to.text(), flags_text(flags, {{AT_SYMLINK_FOLLOW, "FOLLOW"}})),
        Effect::tree, [=](Actor& actor) {
            Outcome outcome = status_of(linkat(from.base(actor), from.name(actor).c_str(), to.base(actor),
                                               to.name(actor).c_str(), flags | from.empty_flag()));
            if (outcome.error != EPERM) return outcome;
            if (!actor.side.is_kernels_client()) return outcome.with("shown as set-id", unknown);
            struct statx status{};
            statx(from.base(actor), from.name(actor).c_str(), AT_STATX_DONT_SYNC | from.empty_flag(),
                  STATX_MODE, &status);
            return outcome.whether("shown as set-id", (status.stx_mode & 06000) != 0);
        });
}

void remove_name(Episode& episode) {
    const Target target = episode.target();
    const Place& place = target.place;
    const bool as_directory = target.node.is(S_IFDIR) != episode.dice.percent(4);
    episode.make(
        target.user, as_directory ? "rmdir" : "unlink", place.text(), Effect::tree, [=](Actor& actor) {
            return status_of(
                unlinkat(place.base(actor), place.name(actor).c_str(), as_directory ? AT_REMOVEDIR : 0));
        });
}

void rename_name(Episode& episode) {
    const Target source = episode.target();
    const Place& from = source.place;
    const mode_t like_source = episode.dice.percent(80) ? source.node.status.st_mode & S_IFMT : 0;
    const std::optional<Node> victim =
        episode.dice.percent(35) ? episode.any_node(like_source) : std::nullopt;
    const std::string path = victim ? victim->path : episode.new_path();
    const Place to = episode.place_of(source.user, path);
    int flags = 0;
    if (episode.has(Family::rename_flags) && episode.dice.percent(30))
        flags = episode.dice.pick({RENAME_NOREPLACE, RENAME_NOREPLACE, RENAME_EXCHANGE, RENAME_WHITEOUT});
    const std::string named_flags = flags_text(
        flags,
        {{RENAME_NOREPLACE, "NOREPLACE"}, {RENAME_EXCHANGE, "EXCHANGE"}, {RENAME_WHITEOUT, "WHITEOUT"}});
    episode.make(source.user, flags == 0 ? "rename" : "renameat2",
                 fmt::format("{}, {}, {}", from.text(), to.text(), named_flags), Effect::tree,
                 [=](Actor& actor) {
                     return status_of(renameat2(from.base(actor), from.name(actor).c_str(), to.base(actor),
                                                to.name(actor).c_str(), static_cast<unsigned>(flags)));
                 });
}

} // namespace nfsrdma::differential
