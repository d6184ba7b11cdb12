// Moves that list directories and work in them.
#include <dirent.h>

#include <algorithm>
#include <climits>

#include "tests/differential/moves.hpp"

namespace nfsrdma::differential {
namespace {

// The order is the server's, and differs between folders. A client may leave a type unknown.
Outcome listing_of(const Side& side, int fd, size_t room) {
    const Node* directory = side.tree.with_inode(hold_on(fd, 0).inode);
    std::vector<std::string> names;
    bool is_true = true;
    // NFSv4 keeps inode numbers from whoever may not search the directory.
    const bool may_search = faccessat(fd, "", X_OK, AT_EMPTY_PATH) == 0;
    alignas(dirent64) std::array<char, 4096> entries;
    if (lseek(fd, 0, SEEK_SET) < 0) return status_of(-1);
    for (ssize_t size = 0; names.size() < 1000 && (size = getdents64(fd, entries.data(), room)) != 0;) {
        if (size < 0) return status_of(size);
        for (ssize_t at = 0; at < size;) {
            const auto* entry = reinterpret_cast<const dirent64*>(entries.data() + at);
            at += entry->d_reclen;
            if (is_silly(entry->d_name)) continue;
            names.push_back(shown(entry->d_name));
            const Node* node = directory ? side.tree.at(joined(directory->path, entry->d_name)) : nullptr;
            if (node == nullptr || !may_search) continue;
            is_true = is_true && entry->d_ino == node->status.st_ino &&
                      (entry->d_type == DT_UNKNOWN || entry->d_type == IFTODT(node->status.st_mode));
        }
    }
    std::ranges::sort(names);
    std::string all;
    for (const std::string& name : names) all += name + ",";
    return Outcome().with("names", all).whether("true types and inodes", is_true);
}

Outcome working_directory(const Actor& actor) {
    std::array<char, PATH_MAX> path;
    if (getcwd(path.data(), path.size()) == nullptr) return status_of(-1);
    const std::string whole = path.data();
    return Outcome().with(
        "path", whole.starts_with(actor.side.folder) ? whole.substr(actor.side.folder.size()) : whole);
}

} // namespace

void list_as(Episode& episode, size_t user, const Place& place) {
    // The smaller holds little more than the longest name.
    const auto room = episode.dice.pick<size_t>({300, 4096});
    episode.make(user, "list", place.text(), Effect::none, [=](Actor& actor) {
        if (place.empty_flag() != 0) return listing_of(actor.side, place.base(actor), room);
        const int fd = openat(place.base(actor), place.name(actor).c_str(), O_RDONLY | O_DIRECTORY);
        if (fd < 0) return status_of(fd);
        Outcome outcome = listing_of(actor.side, fd, room);
        close(fd);
        return outcome;
    });
}

void list_directory(Episode& episode) {
    const std::optional<Opened> held = episode.any_opened(
        [](const Opened& it) { return it.type == S_IFDIR && !it.may_be_refused && !it.is_path(); });
    if (held && episode.dice.percent(50)) return list_as(episode, held->user, {"", held->slot});
    if (episode.dice.percent(35)) return list_as(episode, episode.any_user(), Place::absolute(""));
    const Target target = episode.target(S_IFDIR);
    list_as(episode, target.user, target.place);
}

void change_directory(Episode& episode) {
    if (episode.dice.percent(50)) {
        episode.make(episode.any_user(), "getcwd", "", Effect::none, working_directory);
        return;
    }
    const Target target = episode.target(S_IFDIR, false);
    const bool goes_home = episode.dice.percent(25);
    const Place place = goes_home ? Place::absolute("") : target.place;
    episode.make(target.user, "chdir", place.text(), Effect::state, [=](Actor& actor) {
        Outcome outcome = status_of(chdir(place.name(actor).c_str()));
        if (outcome.error == 0) actor.directory = goes_home ? Hold() : hold_on(AT_FDCWD, O_PATH);
        return outcome;
    });
}

} // namespace nfsrdma::differential
