// Moves that open and close.
#include "tests/differential/moves.hpp"

namespace nfsrdma::differential {
namespace {

std::string open_flags_text(int flags) {
    return flags_text(flags, {{O_WRONLY, "O_WRONLY"},
                              {O_RDWR, "O_RDWR"},
                              {O_PATH, "O_PATH"},
                              {O_TMPFILE, "O_TMPFILE"},
                              {O_DIRECTORY, "O_DIRECTORY"},
                              {O_CREAT, "O_CREAT"},
                              {O_EXCL, "O_EXCL"},
                              {O_TRUNC, "O_TRUNC"},
                              {O_APPEND, "O_APPEND"},
                              {O_DIRECT, "O_DIRECT"},
                              {O_SYNC, "O_SYNC"},
                              {O_DSYNC, "O_DSYNC"},
                              {O_NOFOLLOW, "O_NOFOLLOW"},
                              {O_NOATIME, "O_NOATIME"},
                              {O_NONBLOCK, "O_NONBLOCK"}});
}

int any_open_flags(Episode& episode) {
    simulation::Dice& dice = episode.dice;
    int flags = dice.pick({O_RDONLY, O_WRONLY, O_RDWR, O_RDWR, O_RDWR});
    if (dice.percent(flags == O_RDONLY ? 2 : 10)) flags |= O_TRUNC;
    if (dice.percent(15)) flags |= O_APPEND;
    // The two together are a known difference, which ends the episode.
    if (dice.percent((flags & O_APPEND) != 0 ? 1 : 30) && episode.has(Family::direct)) flags |= O_DIRECT;
    if (dice.percent(5)) flags |= dice.pick({O_SYNC, O_DSYNC});
    if (dice.percent(10)) flags |= O_NOFOLLOW;
    if (dice.percent(5)) flags |= O_NOATIME;
    if (dice.percent(1) && (flags & O_TRUNC) == 0) flags |= O_DIRECTORY;
    return flags;
}

// A FIFO's open would wait for its other end.
int without_waiting(const Episode& episode, int flags) {
    return episode.has(Family::special_files) ? flags | O_NONBLOCK : flags;
}

// POSIX has O_TRUNC set the time of an empty file too. On NFSv4, Linux's client does that only if it has not
// cached the name.
void note_if_untimed(Side& side, int fd) {
    struct statx status{};
    if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_BASIC_STATS, &status) == 0 &&
        time_text(status.stx_mtime.tv_sec, 0) != "now" && side.is_kernels_client())
        side.untimed.insert(status.stx_ino);
}

Outcome keep(Actor& actor, size_t slot, int fd, int flags) {
    if (fd < 0) return status_of(fd);
    if ((flags & O_TRUNC) != 0) note_if_untimed(actor.side, fd);
    actor.close(slot);
    actor.descriptors.at(slot) = {hold_on(fd, flags), fd};
    return Outcome().with("type", type_text(actor.descriptors[slot].type));
}

Outcome open_into(Actor& actor, size_t slot, int base, const std::string& path, int flags, mode_t mode) {
    Outcome outcome = keep(actor, slot, openat(base, path.c_str(), flags, mode), flags);
    if (outcome.error != EACCES || (flags & O_TRUNC) == 0) return outcome;
    const int needed = (flags & O_ACCMODE) == O_WRONLY ? W_OK : R_OK | W_OK;
    return outcome.whether("allowed by access", faccessat(base, path.c_str(), needed, 0) == 0);
}

std::string kind_of_open(int flags) {
    if ((flags & O_PATH) != 0) return "open O_PATH";
    if ((flags & O_TMPFILE) == O_TMPFILE) return "open O_TMPFILE";
    return (flags & O_CREAT) != 0 ? "open O_CREAT" : "open";
}

} // namespace

std::optional<size_t> open_as(Episode& episode, size_t user, const Place& place, int flags, mode_t mode) {
    flags = without_waiting(episode, flags);
    const size_t slot = episode.free_slot(user, place.slot);
    const bool opened =
        episode.make(user, kind_of_open(flags),
                     fmt::format("{}, {}, {:04o}, as fd{}", place.text(), open_flags_text(flags), mode, slot),
                     (flags & O_CREAT) != 0 ? Effect::tree : Effect::state, [=](Actor& actor) {
                         return open_into(actor, slot, place.base(actor), place.name(actor), flags, mode);
                     });
    return opened ? std::optional(slot) : std::nullopt;
}

void open_existing(Episode& episode) {
    const Target target = episode.target(episode.dice.percent(85) ? S_IFREG : 0);
    int flags = any_open_flags(episode);
    if (episode.dice.percent(12)) flags |= episode.dice.percent(15) ? O_CREAT | O_EXCL : O_CREAT;
    open_as(episode, target.user, target.place, flags, episode.any_mode(false));
}

void open_new(Episode& episode) {
    if (episode.is_crowded()) return remove_name(episode);
    const Target target = episode.new_target();
    const int flags = any_open_flags(episode) | O_CREAT;
    const int exclusive = episode.dice.percent(40) ? O_EXCL : 0;
    open_as(episode, target.user, target.place, flags | exclusive, episode.any_mode(false));
}

void open_directory(Episode& episode) {
    const Target target = episode.target(S_IFDIR);
    open_as(episode, target.user, target.place, episode.dice.pick({O_RDONLY, O_DIRECTORY}));
}

void open_path(Episode& episode) {
    const Target target = episode.target();
    open_as(episode, target.user, target.place, O_PATH | episode.dice.pick({0, O_NOFOLLOW}));
}

void open_unnamed(Episode& episode) {
    const Target target = episode.target(S_IFDIR);
    open_as(episode, target.user, target.place, O_TMPFILE | O_RDWR, 0600);
}

void reopen(Episode& episode) {
    const std::optional<Opened> file = episode.any_opened([](const Opened& it) { return !it.is_gone; });
    if (!file) return;
    const int wanted = any_open_flags(episode) & ~O_NOFOLLOW;
    const int flags = without_waiting(episode, file->type == S_IFDIR ? O_RDONLY : wanted);
    const size_t from = file->slot;
    const size_t slot = episode.free_slot(file->user, from);
    episode.make(file->user, "reopen", fmt::format("fd{}, {}, as fd{}", from, open_flags_text(flags), slot),
                 Effect::state, [=](Actor& actor) {
                     const std::string link = fmt::format("/proc/thread-self/fd/{}", actor.fd(from));
                     return open_into(actor, slot, AT_FDCWD, link, flags, 0);
                 });
}

void close_descriptor(Episode& episode) {
    const std::optional<Opened> file = episode.any_opened([](const Opened&) { return true; });
    if (!file) return;
    if (episode.dice.percent(80)) return episode.close(file->user, file->slot);
    episode.make(file->user, "close a copy", fmt::format("fd{}", file->slot), Effect::state,
                 [slot = file->slot](Actor& actor) { return status_of(close(dup(actor.fd(slot)))); });
}

void change_status_flags(Episode& episode) {
    const std::optional<Opened> file = episode.opened_for(O_ACCMODE);
    if (!file) return;
    int flags = episode.dice.pick({0, O_APPEND});
    if (episode.dice.percent(flags == 0 ? 60 : 2) && episode.has(Family::direct)) flags |= O_DIRECT;
    episode.make(file->user, "F_SETFL", fmt::format("fd{}, {}", file->slot, open_flags_text(flags)),
                 Effect::state, [flags, slot = file->slot](Actor& actor) {
                     Outcome outcome = status_of(fcntl(actor.fd(slot), F_SETFL, flags));
                     // The flag of the open stays too, since FUSE goes by that one.
                     if (outcome.error == 0) actor.descriptors[slot].flags |= flags;
                     return outcome;
                 });
}

} // namespace nfsrdma::differential
