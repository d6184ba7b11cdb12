#include "cli/sync_file.hpp"

#include "cli/preserving.hpp"
#include "cli/roots.hpp"
#include "cli/temporary.hpp"

namespace nfsrdma::cli {
namespace {

// Each mark is a rename, and on this host an fsync too.
constexpr uint64_t least_between_marks = uint64_t{8} << 20;
constexpr uint64_t most_marks = 256;
constexpr int most_attempts = 3;

} // namespace

void FileSync::send(const std::vector<Entry>& leftovers) {
    folder_.prepare_for_change();
    const std::optional<Partial> partial = choose_partial(leftovers);
    for (const Entry& leftover : leftovers) {
        if (!partial || leftover.name != partial->name(last_name_of(to_.path), source_))
            unlink_if_there(folder_.place().child(leftover.name));
    }
    for (int attempt = 0; attempt < most_attempts; ++attempt) {
        try {
            reader_ = from_.tree->open(from_.path, Follow::no);
            return source_.size > least_between_marks ? send_large(attempt == 0 ? partial : std::nullopt)
                                                      : send_small();
        } catch (const SourceChanged& changed) {
            if (!S_ISREG(changed.now.mode)) break;
            const bool has_owner = source_.uid != unchanged_id;
            source_ = changed.now;
            if (!has_owner) source_.uid = source_.gid = unchanged_id;
        }
    }
    throw Failure(EAGAIN, "copy", from_.describe(), "it keeps changing");
}

void FileSync::check_unchanged() const {
    const Attributes now = reader_->attributes();
    if (version_of(now) != version_of(source_)) throw SourceChanged(now);
}

uint64_t FileSync::transfer(Transfer::Ends ends) {
    try {
        const uint64_t size = std::make_shared<Transfer>(std::move(ends), source_, progress_)->run(workers_);
        check_unchanged();
        return size;
    } catch (const Failure& failure) {
        if (failure.code == EIO) check_unchanged(); // it may have shrunk
        throw;
    }
}

void FileSync::give_rights(File& to, const Place& place, const Acl& acl) const {
    const uint32_t mode =
        hand_over([&](uint32_t uid, uint32_t gid) { return to.set_owner(uid, gid); }, source_, to_);
    acl.give_to(place, S_IFREG | mode, [&](uint32_t bits) { to.set_mode(bits); });
}

// Most files are born with their owner and can be given their mode at once, which saves three calls.
void FileSync::send_small() {
    const std::string name = last_name_of(to_.path);
    const SyncFolder::Birth& birth = folder_.birth(name);
    const Acl acl(from_, source_.mode);
    const uint32_t mode = source_.mode & 07777;
    const bool is_born_right =
        birth.has_just_its_mode && !acl.says_more_than_a_mode() && mode == ((mode & 0777) | private_mode) &&
        (source_.uid == unchanged_id || (source_.uid == birth.uid && source_.gid == birth.gid));
    Temporary temporary(folder_.place(), leftover_prefix(name));
    try {
        const Place& place = temporary.place();
        const auto to = place.tree->create(place.path, is_born_right ? mode : private_mode, Umask::ignored);
        const uint64_t size = transfer({*reader_, *to, remote_of(from_, to_), from_.describe()});
        to->set_times(source_);
        if (!is_born_right) give_rights(*to, place, acl);
        to->sync_and_close();
        temporary.rename_to(to_.path);
        progress_.bytes += size;
    } catch (const Failure& failure) {
        throw temporary.reworded(failure, to_);
    }
}

// Nobody else can have written to one that is private and ours.
std::optional<Partial> FileSync::choose_partial(const std::vector<Entry>& leftovers) const {
    const std::string name = last_name_of(to_.path);
    Partial best;
    for (const Entry& each : leftovers) {
        const Partial partial = Partial::parse(each.name, name, source_).value_or(Partial{});
        const Attributes& file = each.attributes;
        if (partial.bytes > best.bytes && partial.bytes % Transfer::block_size == 0 &&
            file.mode == (S_IFREG | private_mode) && file.nlink == 1 && file.size >= partial.bytes &&
            file.size <= source_.size && file.uid == folder_.birth(name).uid)
            best = partial;
    }
    return best.bytes > 0 ? std::optional(best) : std::nullopt;
}

Place FileSync::place_of(const Partial& partial) const {
    return folder_.place().child(partial.name(last_name_of(to_.path), source_));
}

// The source is looked at between each read and its write. So whatever lies beyond the mark is of this
// version too, even if the run that wrote it is still alive.
void FileSync::send_large(const std::optional<Partial>& earlier) {
    partial_ = earlier ? *earlier : Partial{Temporary::random_number()};
    const uint64_t start = partial_.bytes;
    const Acl acl(from_, source_.mode);
    try {
        const std::string path = place_of(partial_).path;
        const auto to =
            earlier ? to_.tree->open_to_write(path) : to_.tree->create(path, private_mode, Umask::ignored);
        progress_.bytes_found -= start;
        const uint64_t size = transfer({.from = *reader_,
                                        .to = *to,
                                        .remote = remote_of(from_, to_),
                                        .source_name = from_.describe(),
                                        .start = start,
                                        .before_write = [this] { check_unchanged(); },
                                        .on_written = [&](uint64_t written) { mark(*to, written); }});
        to->set_times(source_);
        give_rights(*to, place_of(partial_), acl);
        to->sync_and_close();
        check_interruption();
        to_.tree->rename(place_of(partial_).path, to_.path);
        progress_.bytes += size - start;
        progress_.bytes_resumed += start;
    } catch (const SourceChanged&) {
        unlink_if_there(place_of(partial_));
        throw;
    } catch (const Failure& failure) {
        throw Temporary::reworded(failure, place_of(partial_), to_);
    }
}

// Linux tells of a lost write only once, so a second fsync would vouch for it.
void FileSync::mark(File& file, uint64_t written) {
    const std::unique_lock lock(mark_mutex_, std::try_to_lock);
    if (!lock || written < partial_.bytes + std::max(least_between_marks, source_.size / most_marks) ||
        std::exchange(has_failed_to_mark_, true))
        return;
    // A hole at the end would leave the file shorter than its name says.
    if (source_.bytes_used < source_.size) file.resize(source_.size);
    file.sync();
    to_.tree->rename(place_of(partial_).path, place_of({partial_.random, written}).path);
    partial_.bytes = written;
    has_failed_to_mark_ = false;
}

bool have_same_contents(const Place& one, const Place& other) {
    const std::array files{one.tree->open(one.path, Follow::no), other.tree->open(other.path, Follow::no)};
    const std::array memory{remote_of(one, other).borrow(Transfer::block_size),
                            remote_of(other, one).borrow(Transfer::block_size)};
    for (uint64_t offset = 0;; offset += Transfer::block_size) {
        check_interruption();
        const auto block = [&](size_t side) {
            return std::string_view(memory[side].get(),
                                    files[side]->read({memory[side].get(), Transfer::block_size}, offset));
        };
        const std::string_view first = block(0);
        if (first != block(1)) return false;
        if (first.size() < Transfer::block_size) return true;
    }
}

} // namespace nfsrdma::cli
