// Moves that change the export behind a client's back. Each goes on to do what NFS asks of a program that
// wants to see the change, so that no later call depends on what is cached.
#include <algorithm>
#include <cstdio>

#include "tests/differential/moves.hpp"

namespace nfsrdma::differential {
namespace {

constexpr size_t whole_file = 65536;

using Change = std::function<int(const std::string& top)>;

bool on_server(Episode& episode, const std::string& kind, const std::string& arguments,
               const Change& change) {
    return episode.make(root, "server's " + kind, arguments, Effect::tree, [change](Actor& actor) {
        // NFSv3 cannot show a change within the tick of the server's clock in which the last one fell.
        timespec first{};
        clock_gettime(CLOCK_REALTIME_COARSE, &first);
        for (timespec now = first; now.tv_sec == first.tv_sec && now.tv_nsec == first.tv_nsec;) {
            std::this_thread::sleep_for(std::chrono::milliseconds(2));
            clock_gettime(CLOCK_REALTIME_COARSE, &now);
        }
        return status_of(change(actor.side.on_server + "/"));
    });
}

int write_on_server(const std::string& path, int flags, std::string_view bytes, off_t offset) {
    const int fd = open(path.c_str(), O_WRONLY | O_NOFOLLOW | flags, 0666);
    if (fd < 0) return fd;
    const bool is_written = pwrite(fd, bytes.data(), bytes.size(), offset) >= 0;
    return close(fd) == 0 && is_written ? 0 : -1;
}

bool change_bytes(Episode& episode, const std::string& path) {
    const off_t offset = episode.any_offset();
    const std::string_view bytes = episode.any_bytes(episode.any_size());
    if (episode.dice.percent(25)) {
        return on_server(episode, "truncate", fmt::format("\"{}\", {}", shown(path), offset),
                         [=](const std::string& top) { return truncate((top + path).c_str(), offset); });
    }
    return on_server(episode, "write",
                     fmt::format("\"{}\", {} bytes at {}", shown(path), bytes.size(), offset),
                     [=](const std::string& top) { return write_on_server(top + path, 0, bytes, offset); });
}

void look_through(Episode& episode, size_t user, size_t slot) {
    const bool reads_first = episode.dice.percent(50);
    if (reads_first) read_at(episode, user, slot, whole_file, 0);
    stat_as(episode, user, {"", slot}, 0);
    if (!reads_first) read_at(episode, user, slot, whole_file, 0);
}

void open_and_look(Episode& episode, const std::string& path) {
    const std::optional<size_t> slot = open_as(episode, root, Place::absolute(path), O_RDONLY);
    if (!slot) return;
    look_through(episode, root, *slot);
    episode.close(root, *slot);
}

std::optional<Node> unheld_file(Episode& episode) {
    std::optional<Node> file = episode.any_node(S_IFREG);
    if (!file) return file;
    const ino_t inode = file->status.st_ino;
    for (const Opened& held : episode.all_opened([=](const Opened& it) { return it.inode == inode; }))
        episode.close(held.user, held.slot);
    return episode.model.holds(inode) ? std::nullopt : file;
}

} // namespace

// Close-to-open.
void change_file_elsewhere(Episode& episode) {
    const std::optional<Node> file = unheld_file(episode);
    if (!file) return;
    const std::string& path = file->path;
    if (episode.dice.percent(75)) {
        change_bytes(episode, path);
    } else {
        const mode_t mode = episode.any_mode(false);
        on_server(episode, "chmod", fmt::format("\"{}\", {:04o}", shown(path), mode),
                  [=](const std::string& top) { return chmod((top + path).c_str(), mode); });
    }
    open_and_look(episode, path);
}

// A lock brings an open file up to date.
void change_locked_file_elsewhere(Episode& episode) {
    const std::optional<Opened> file = episode.opened_for(O_RDONLY);
    if (!file || !file->reads()) return;
    // Others' locks could refuse this one, and a mapping's pages are not promised to follow.
    for (const Family family : {Family::locks, Family::ofd_locks, Family::flocks, Family::mappings}) {
        if (episode.has(family)) return;
    }
    const std::string path = episode.model.tree.with_inode(file->inode)->path;
    if (episode.model.tree.at(path) == nullptr) return;
    sync_writers(episode, file->inode);
    change_bytes(episode, path);
    set_lock(episode, *file, F_SETLK, {.l_type = F_RDLCK});
    look_through(episode, file->user, file->slot);
    set_lock(episode, *file, F_SETLK, {.l_type = F_UNLCK});
}

// Opening a directory brings its names up to date.
void change_name_elsewhere(Episode& episode) {
    const size_t choice = episode.dice.below(4);
    const std::string_view bytes = episode.any_bytes(episode.any_size());
    std::string path;
    if (choice < 2) {
        path = episode.new_path();
        if (episode.is_crowded() || episode.model.tree.at(path) != nullptr) return;
        // The clients may now remember that it is absent.
        stat_as(episode, root, Place::absolute(path), 0);
    } else {
        const std::optional<Node> file = unheld_file(episode);
        if (!file) return;
        path = file->path;
        // Nothing would tell a client that the other names' count of links has changed.
        const ino_t inode = file->status.st_ino;
        const auto is_link = [=](const auto& entry) { return entry.second.status.st_ino == inode; };
        if (std::ranges::count_if(episode.model.tree.named, is_link) > 1) return;
    }
    const std::array<const char*, 4> kinds{"mkdir", "create", "replace", "unlink"};
    on_server(episode, kinds.at(choice), fmt::format("\"{}\"", shown(path)), [=](const std::string& top) {
        const std::string whole = top + path;
        if (choice == 0) return mkdir(whole.c_str(), 0777);
        if (choice == 1) return write_on_server(whole, O_CREAT | O_EXCL, bytes, 0);
        if (choice == 3) return unlink(whole.c_str());
        const std::string fresh = parent_of(whole) + "/fresh";
        return write_on_server(fresh, O_CREAT | O_EXCL, bytes, 0) != 0 ? -1
                                                                       : rename(fresh.c_str(), whole.c_str());
    });
    list_as(episode, root, Place::absolute(parent_of(path)));
    if (choice != 0) open_and_look(episode, path);
    stat_as(episode, root, Place::absolute(path), 0);
}

} // namespace nfsrdma::differential
