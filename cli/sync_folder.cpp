#include "cli/sync_folder.hpp"

#include "cli/leftovers.hpp"
#include "cli/preserving.hpp"
#include "cli/temporary.hpp"
#include "cli/workers.hpp"

namespace nfsrdma::cli {

SyncFolder::SyncFolder(std::shared_ptr<SyncFolder> outer, Place from, const Attributes& source, Place to,
                       const std::optional<Attributes>& existing)
    : outer_(std::move(outer)),
      from_(std::move(from)),
      source_(source),
      to_(std::move(to)),
      existing_(existing),
      held_{from_.tree->hold_folder(from_.path), to_.tree->hold_folder(to_.path)} {}

SyncFolder::SyncFolder(Place to, const std::optional<Attributes>& emptied)
    : to_(std::move(to)), existing_(emptied), held_{to_.tree->hold_folder(to_.path)} {}

SyncFolder::~SyncFolder() {
    attempt_at_top([this] { finish(); });
}

void SyncFolder::finish() {
    if (is_changed_) to_.tree->sync_folder(to_.path);
    if (source_ && (is_changed_ || has_other_attributes))
        preserve_by_name(to_, to_, *source_, Acl(from_, source_->mode));
}

// If the folder is another's, whatever follows will say so.
void SyncFolder::try_mode(uint32_t mode) {
    if (mode == existing_->mode) return;
    try {
        to_.tree->set_mode(to_.path, mode & 07777);
        existing_->mode = mode;
    } catch (const Failure& failure) {
        if (failure.code != EPERM && failure.code != EACCES) throw;
    }
}

void SyncFolder::shut_out_strangers() {
    if (!existing_ || !has_other_attributes) return;
    const bool has_its_group = source_->gid == unchanged_id || source_->gid == existing_->gid;
    try_mode(existing_->mode &
             (S_IFMT | 07700 | (source_->mode & (has_its_group ? S_IRWXG | S_IRWXO : S_IRWXO))));
}

// The copy of a read-only folder is read-only too.
void SyncFolder::prepare_for_change() {
    const std::lock_guard lock(change_mutex_);
    if (!std::exchange(is_changed_, true) && existing_) try_mode(existing_->mode | S_IRWXU);
}

// A new folder inherits all that decides it. No run would find a leftover above the top, so none is made
// there.
const SyncFolder::Birth& SyncFolder::birth(const std::string& name) {
    const std::lock_guard lock(birth_mutex_);
    if (!birth_)
        birth_ =
            outer_ && outer_->source_ && !existing_ ? outer_->birth(last_name_of(to_.path)) : probe(name);
    return *birth_;
}

SyncFolder::Birth SyncFolder::probe(const std::string& name) {
    constexpr uint32_t any_mode = 0777;
    prepare_for_change();
    const Temporary temporary(to_, leftover_prefix(name));
    const Place& place = temporary.place();
    try {
        const Attributes born = place.tree->create(place.path, any_mode, Umask::ignored)->attributes();
        return {born.uid, born.gid,
                (born.mode & 07777) == any_mode && !Acl(place, born.mode).says_more_than_a_mode()};
    } catch (const Failure& failure) {
        throw temporary.reworded(failure, to_.child(name));
    }
}

} // namespace nfsrdma::cli
