// Moves that take, test and release locks. None of them waits.
#include <sys/file.h>

#include "tests/differential/moves.hpp"

namespace nfsrdma::differential {
namespace {

std::string range_text(size_t slot, const struct flock& range) {
    const char* type = range.l_type == F_RDLCK ? "F_RDLCK" : range.l_type == F_WRLCK ? "F_WRLCK" : "F_UNLCK";
    return fmt::format("fd{}, {}, start {}, length {}", slot, type, range.l_start, range.l_len);
}

bool overlap(const struct flock& one, const struct flock& other) {
    return (one.l_len == 0 || other.l_start < one.l_start + one.l_len) &&
           (other.l_len == 0 || one.l_start < other.l_start + other.l_len);
}

// Of several locks in the way, any may be named.
void test_lock(Episode& episode, const Opened& file, int command, struct flock range) {
    const bool has_pids = !episode.has(Family::ofd_locks) && !episode.has(Family::flocks);
    episode.make(file.user, command == F_GETLK ? "F_GETLK" : "F_OFD_GETLK", range_text(file.slot, range),
                 Effect::none, [=, slot = file.slot](Actor& actor) {
                     struct flock found = range;
                     Outcome outcome = status_of(fcntl(actor.fd(slot), command, &found));
                     if (outcome.error != 0) return outcome;
                     outcome.whether("free", found.l_type == F_UNLCK);
                     if (found.l_type == F_UNLCK) return outcome;
                     const bool excludes = found.l_type == F_WRLCK || range.l_type == F_WRLCK;
                     outcome.whether("in the way", excludes && overlap(found, range));
                     return has_pids ? outcome.whether("holder's pid", found.l_pid == getpid()) : outcome;
                 });
}

// Mostly a file that is open twice, so that locks meet.
std::optional<Opened> contested_file(Episode& episode) {
    std::optional<Opened> file;
    for (int attempt = 0; attempt < 3; ++attempt) {
        file = episode.opened_for(O_ACCMODE);
        if (!file || episode.all_opened([&](const Opened& it) { return it.inode == file->inode; }).size() > 1)
            break;
    }
    return file;
}

short any_lock_type(Episode& episode, const Opened& file) {
    const auto type = episode.dice.pick<short>({F_RDLCK, F_RDLCK, F_WRLCK, F_WRLCK, F_UNLCK});
    if (type == F_UNLCK || episode.dice.percent(5) || (file.reads() && file.writes())) return type;
    return file.reads() ? F_RDLCK : F_WRLCK;
}

void use_range_lock(Episode& episode, int set, int get) {
    const std::optional<Opened> file = contested_file(episode);
    if (!file) return;
    const struct flock range{.l_type = any_lock_type(episode, *file),
                             .l_whence = SEEK_SET,
                             .l_start = episode.dice.pick<off_t>({0, 0, 5, 10, 20, 1LL << 40}),
                             .l_len = episode.dice.pick<off_t>({0, 1, 5, 10, 20})};
    if (range.l_type != F_UNLCK && episode.dice.percent(35)) return test_lock(episode, *file, get, range);
    set_lock(episode, *file, set, range);
}

} // namespace

bool set_lock(Episode& episode, const Opened& file, int command, struct flock range) {
    return episode.make(file.user, command == F_SETLK ? "F_SETLK" : "F_OFD_SETLK",
                        range_text(file.slot, range), Effect::state, [=, slot = file.slot](Actor& actor) {
                            return status_of(fcntl(actor.fd(slot), command, &range));
                        });
}

void use_process_lock(Episode& episode) {
    use_range_lock(episode, F_SETLK, F_GETLK);
}

void use_ofd_lock(Episode& episode) {
    use_range_lock(episode, F_OFD_SETLK, F_OFD_GETLK);
}

void use_flock(Episode& episode) {
    const std::optional<Opened> file = contested_file(episode);
    if (!file) return;
    const short type = any_lock_type(episode, *file);
    const int operation = type == F_RDLCK ? LOCK_SH : type == F_WRLCK ? LOCK_EX : LOCK_UN;
    const std::string name =
        flags_text(operation, {{LOCK_SH, "LOCK_SH"}, {LOCK_EX, "LOCK_EX"}, {LOCK_UN, "LOCK_UN"}});
    episode.make(file->user, "flock", fmt::format("fd{}, {}", file->slot, name), Effect::state,
                 [=, slot = file->slot](Actor& actor) {
                     return status_of(flock(actor.fd(slot), operation | LOCK_NB));
                 });
}

} // namespace nfsrdma::differential
