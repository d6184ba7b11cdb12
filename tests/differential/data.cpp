// Moves that read and change a file's bytes.
#include <sys/sendfile.h>
#include <sys/uio.h>

#include "tests/differential/moves.hpp"

namespace nfsrdma::differential {
namespace {

constexpr off_t at_position = -1;
constexpr off_t anywhere = INT64_MAX;

void note_written(Descriptor& file, off_t end) {
    file.written_end = std::max(file.written_end, end);
}

std::string offset_text(off_t offset) {
    return offset == at_position ? "at its position" : fmt::format("at {}", offset);
}

void fsync_as(Episode& episode, const Opened& file, bool data_only) {
    episode.make(file.user, data_only ? "fdatasync" : "fsync", fmt::format("fd{}", file.slot), Effect::state,
                 [data_only, slot = file.slot](Actor& actor) {
                     actor.descriptors[slot].written_end = 0;
                     return status_of(data_only ? fdatasync(actor.fd(slot)) : fsync(actor.fd(slot)));
                 });
}

// Nothing orders direct I/O against a mapping's stores.
void prepare_for_io(Episode& episode, const Opened& file) {
    if ((file.flags & O_DIRECT) != 0) sync_mappings(episode, file.inode);
}

bool is_zero_between(int fd, off_t start, off_t end) {
    std::string bytes(static_cast<size_t>(std::max<off_t>(end - start, 0)), '\0');
    return pread(fd, bytes.data(), bytes.size(), start) == std::ssize(bytes) &&
           bytes.find_first_not_of('\0') == std::string::npos;
}

// Where the holes are depends on how a client has cut up its writes. So an answer need only be true.
Outcome judge_seek(int fd, off_t offset, int whence) {
    off_t found = lseek(fd, offset, whence);
    Outcome outcome = status_of(found);
    const off_t size = lseek(fd, 0, SEEK_END);
    lseek(fd, offset, SEEK_SET);
    if (whence == SEEK_DATA && outcome.error == ENXIO && offset < size) {
        outcome = {};
        found = size;
    }
    if (outcome.error != 0) return outcome;
    const bool skips_only_zeros = whence == SEEK_DATA ? is_zero_between(fd, offset, found)
                                                      : is_zero_between(fd, found, std::min(found + 1, size));
    return outcome.whether("within the file", offset <= found && found <= size)
        .whether("true", skips_only_zeros);
}

} // namespace

void read_at(Episode& episode, size_t user, size_t slot, size_t size, off_t offset) {
    episode.make(user, "read", fmt::format("fd{}, {} bytes {}", slot, size, offset_text(offset)),
                 offset == at_position ? Effect::state : Effect::none, [=](Actor& actor) {
                     std::string bytes(size, '\0');
                     const iovec part{bytes.data(), size};
                     const ssize_t count = preadv2(actor.fd(slot), &part, 1, offset, 0);
                     if (count < 0) return status_of(count);
                     bytes.resize(static_cast<size_t>(count));
                     return count_of(count).with("bytes", std::move(bytes));
                 });
}

void read_data(Episode& episode) {
    const std::optional<Opened> file = episode.opened_for(O_RDONLY);
    if (!file) return;
    prepare_for_io(episode, *file);
    const off_t offset = episode.dice.percent(25) ? at_position : episode.any_offset();
    read_at(episode, file->user, file->slot, episode.dice.percent(30) ? 32768 : episode.any_size(), offset);
}

void write_data(Episode& episode) {
    const std::optional<Opened> file = episode.opened_for(O_WRONLY);
    if (!file) return;
    prepare_for_io(episode, *file);
    const off_t offset = episode.dice.percent(40) ? at_position : episode.any_offset();
    const std::string_view bytes = episode.any_bytes(episode.any_size());
    const int flags = episode.dice.percent(8) ? episode.dice.pick<int>({RWF_APPEND, RWF_DSYNC}) : 0;
    const size_t slot = file->slot;
    episode.make(file->user, "write",
                 fmt::format("fd{}, {} bytes {}, {}", slot, bytes.size(), offset_text(offset),
                             flags_text(flags, {{RWF_APPEND, "RWF_APPEND"}, {RWF_DSYNC, "RWF_DSYNC"}})),
                 Effect::state, [=](Actor& actor) {
                     const iovec part{const_cast<char*>(bytes.data()), bytes.size()};
                     const bool is_placed = offset != at_position && flags != RWF_APPEND &&
                                            (actor.descriptors[slot].flags & O_APPEND) == 0;
                     note_written(actor.descriptors[slot], is_placed ? offset + std::ssize(bytes) : anywhere);
                     Outcome outcome = count_of(pwritev2(actor.fd(slot), &part, 1, offset, flags));
                     return outcome.with("position", lseek(actor.fd(slot), 0, SEEK_CUR));
                 });
}

void truncate_file(Episode& episode) {
    const off_t size = episode.any_offset();
    const std::optional<Opened> file = episode.opened_for(O_WRONLY);
    if (file && episode.dice.percent(60)) {
        episode.make(
            file->user, "ftruncate", fmt::format("fd{}, {}", file->slot, size), Effect::state,
            [=, slot = file->slot](Actor& actor) { return status_of(ftruncate(actor.fd(slot), size)); });
        return;
    }
    const Target target = episode.target(S_IFREG, false);
    episode.make(target.user, "truncate", fmt::format("{}, {}", target.place.text(), size), Effect::state,
                 [=](Actor& actor) {
                     const Outcome outcome = status_of(truncate(target.place.name(actor).c_str(), size));
                     return with_servers_verdict(outcome, actor, target.node, W_OK, 0);
                 });
}

void seek(Episode& episode) {
    const std::optional<Opened> file = episode.opened_for(O_ACCMODE);
    if (!file) return;
    const bool from_end = episode.dice.percent(60);
    const off_t offset = from_end ? episode.dice.pick<off_t>({0, 0, -1, 100}) : episode.any_offset();
    episode.make(file->user, "lseek",
                 fmt::format("fd{}, {}, {}", file->slot, offset, from_end ? "SEEK_END" : "SEEK_SET"),
                 Effect::state, [=, slot = file->slot](Actor& actor) {
                     return count_of(lseek(actor.fd(slot), offset, from_end ? SEEK_END : SEEK_SET));
                 });
}

void seek_content(Episode& episode) {
    const std::optional<Opened> file = episode.opened_for(O_RDONLY);
    if (!file || !file->reads()) return;
    const int whence = episode.dice.pick({SEEK_DATA, SEEK_HOLE});
    const off_t offset = episode.any_offset();
    episode.make(file->user, whence == SEEK_DATA ? "SEEK_DATA" : "SEEK_HOLE",
                 fmt::format("fd{}, {}", file->slot, offset), Effect::state,
                 [=, slot = file->slot](Actor& actor) { return judge_seek(actor.fd(slot), offset, whence); });
}

void copy_data(Episode& episode) {
    const std::optional<Opened> to = episode.opened_for(O_WRONLY);
    if (!to || ((to->flags & O_APPEND) != 0 && episode.dice.percent(90))) return;
    const bool sends = episode.dice.percent(25);
    // sendfile lets its ranges overlap, with a result that depends on the size of its steps.
    const std::optional<Opened> from = episode.any_opened([&](const Opened& it) {
        return it.user == to->user && it.is_usable_file() && it.reads() && !(sends && it.inode == to->inode);
    });
    if (!from) return;
    prepare_for_io(episode, *from);
    prepare_for_io(episode, *to);
    const off_t source = episode.any_offset();
    const off_t destination = sends ? at_position : episode.any_offset();
    const size_t size = episode.any_size();
    // Linux's client sends only the range that it copies. A hole before unsent data then looks like the end.
    const auto is_unsent_beyond = [&](const Opened& it) {
        return it.inode == from->inode && it.written_end > source + static_cast<off_t>(size);
    };
    if (!sends && episode.plan.is_version_4 && !episode.all_opened(is_unsent_beyond).empty())
        sync_writers(episode, from->inode);
    episode.make(to->user, sends ? "sendfile" : "copy_file_range",
                 fmt::format("fd{} at {}, to fd{} {}, {} bytes", from->slot, source, to->slot,
                             offset_text(destination), size),
                 Effect::state, [=, in = from->slot, out = to->slot](Actor& actor) {
                     off_t in_offset = source;
                     off_t out_offset = destination;
                     note_written(actor.descriptors[out], anywhere);
                     return count_of(sends ? sendfile(actor.fd(out), actor.fd(in), &in_offset, size)
                                           : copy_file_range(actor.fd(in), &in_offset, actor.fd(out),
                                                             &out_offset, size, 0));
                 });
}

void sync_file(Episode& episode) {
    const std::optional<Opened> file =
        episode.any_opened([](const Opened& it) { return !it.is_gone && !it.is_path(); });
    if (file) fsync_as(episode, *file, episode.dice.percent(30));
}

void sync_writers(Episode& episode, ino_t inode) {
    sync_mappings(episode, inode);
    const auto is_due = [=](const Opened& it) {
        return it.written_end > 0 && (inode == 0 || it.inode == inode);
    };
    for (const Opened& file : episode.all_opened(is_due)) fsync_as(episode, file, false);
}

void allocate(Episode& episode) {
    const std::optional<Opened> file = episode.opened_for(O_WRONLY);
    if (!file) return;
    int mode = episode.dice.pick({0, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE});
    if (episode.dice.percent(15)) {
        mode = episode.dice.pick({FALLOC_FL_KEEP_SIZE, FALLOC_FL_PUNCH_HOLE, FALLOC_FL_ZERO_RANGE,
                                  FALLOC_FL_COLLAPSE_RANGE, FALLOC_FL_INSERT_RANGE});
    }
    const off_t offset = episode.any_offset();
    const auto size = static_cast<off_t>(episode.any_size());
    const std::string name = flags_text(mode, {{FALLOC_FL_PUNCH_HOLE, "PUNCH_HOLE"},
                                               {FALLOC_FL_KEEP_SIZE, "KEEP_SIZE"},
                                               {FALLOC_FL_ZERO_RANGE, "ZERO_RANGE"},
                                               {FALLOC_FL_COLLAPSE_RANGE, "COLLAPSE_RANGE"},
                                               {FALLOC_FL_INSERT_RANGE, "INSERT_RANGE"}});
    episode.make(file->user, "fallocate",
                 fmt::format("fd{}, {}, {} bytes at {}", file->slot, name, size, offset), Effect::state,
                 [=, slot = file->slot](Actor& actor) {
                     return status_of(fallocate(actor.fd(slot), mode, offset, size));
                 });
}

} // namespace nfsrdma::differential
