#include "cli/destination.hpp"

#include <algorithm>

namespace nfsrdma::cli {
namespace {

// False if `work` is refused.
bool is_allowed(const std::function<void()>& work) {
    try {
        work();
        return true;
    } catch (const Failure& failure) {
        if (failure.code != EACCES && failure.code != EPERM && failure.code != ETXTBSY) throw;
        return false;
    }
}

// False if it is refused. Most are left out, as the system's to give: a capability or a signature belongs to
// the old contents, and an NFSv4 ACL may not come back from the server as it was sent.
bool copy_xattr(const Place& to, const Xattrs::value_type& xattr) {
    const auto& [name, value] = xattr;
    const bool may_be_copied = name.starts_with("user.") || name == posix_acl_name;
    return !may_be_copied || to.tree->set_xattr(to.path, name, value);
}

} // namespace

// It is writable until the end, since NFSv3 checks every WRITE.
void Destination::create(uint32_t mode) {
    const Place& temporary = temporary_.emplace(place_.parent()).place();
    file_ = temporary.tree->create(temporary.path, mode | private_mode, Umask::applied);
    if (const uint32_t lent = private_mode & ~mode; lent != 0) final_mode_ = temporary.permissions() & ~lent;
}

void Destination::replace(const Attributes& old, Manner manner) {
    manner_ = manner;
    const bool has_hidden_acl = manner.must_lose_its_acl && !Acl(place_, old.mode).can_be_seen();
    if (has_hidden_acl ? create_without_acl(old) : create_successor(old)) return;
    file_.reset();
    temporary_.reset();
    manner.force ? replace_by_force(old) : overwrite();
}

// Whether setuid outlasts a write is the file system's to decide.
bool Destination::create_successor(const Attributes& old) {
    if (old.nlink > 1 || (old.mode & (S_ISUID | S_ISGID)) != 0) return false;
    const std::optional<Xattrs> xattrs = place_.tree->xattrs(place_.path);
    return xattrs && is_allowed([&] { create(private_mode); }) && take_over(old, *xattrs);
}

// Only a new file is rid of an ACL that cannot be seen.
bool Destination::create_without_acl(const Attributes& old) {
    if (old.nlink > 1 || !is_allowed([&] { create(private_mode); }) || !file_->set_owner(old.uid, old.gid))
        return false;
    return std::ranges::all_of(place_.tree->visible_xattrs(place_.path),
                               std::bind_front(copy_xattr, temporary_->place()));
}

// The mode comes last, since it would bring to life an ACL that the folder has handed down.
bool Destination::take_over(const Attributes& old, const Xattrs& xattrs) const {
    const auto& [tree, path] = temporary_->place();
    if (!file_->set_owner(old.uid, old.gid)) return false;
    if (!xattrs.contains(posix_acl_name)) tree->remove_xattr(path, posix_acl_name);
    if (!std::ranges::all_of(xattrs, std::bind_front(copy_xattr, temporary_->place()))) return false;
    return is_allowed([&] { file_->set_mode(old.mode & 07777); }) && tree->xattrs(path) == xattrs;
}

void Destination::overwrite() {
    std::unique_ptr<File> opened = place_.tree->open_to_write(place_.path);
    check_interruption();
    if (!manner_.may_be_the_source) opened->resize(0);
    file_ = std::move(opened);
}

void Destination::replace_by_force(const Attributes& old) {
    const auto overwrite_if_writable = [&] {
        place_.tree->check_writable(place_.path); // a server may let an owner open anything
        overwrite();
    };
    if (is_allowed(overwrite_if_writable)) return;
    // Its other names were not asked to change, so only a file that has none is made writable.
    if (old.nlink <= 1 && (old.mode & S_IWUSR) == 0 &&
        is_allowed([&] { place_.tree->set_mode(place_.path, (old.mode & 0777) | S_IWUSR); })) {
        final_mode_ = old.mode & 0777;
        try {
            return overwrite();
        } catch (const Failure&) {
            const Deadline deadline(patience_for_tidying);
            is_allowed([&] { place_.tree->set_mode(place_.path, old.mode & 07777); });
            throw;
        }
    }
    create(private_mode);
    if (!file_->set_owner(old.uid, old.gid)) file_->set_owner(unchanged_id, old.gid);
    // The group's bits may have been another group's, or the mask of an ACL.
    final_mode_ = old.mode & (0707 | (old.mode & S_IRWXO) << 3);
}

void Destination::make_private() const {
    is_allowed([&] { file_->set_mode(private_mode); });
}

void Destination::set_rights(const Acl& acl, uint32_t mode) {
    final_mode_.reset();
    acl.give_to(current_place(), S_IFREG | mode, [&](uint32_t bits) { file_->set_mode(bits); });
}

bool Destination::publish(bool may_replace) {
    if (final_mode_) file_->set_mode(*final_mode_);
    file_->sync_and_close();
    if (!may_replace) return temporary_->rename_unless_taken(place_.path);
    if (temporary_) temporary_->rename_to(place_.path);
    return true;
}

Failure Destination::reworded(const Failure& failure) const {
    if (temporary_) return temporary_->reworded(failure, place_);
    if (!file_) return failure;
    return {failure.code, fmt::format("{}; '{}' was being written in place, and may be incomplete",
                                      failure.what(), place_.describe())};
}

} // namespace nfsrdma::cli
