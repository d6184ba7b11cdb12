#include "lib/proto/backend.hpp"

#include <unistd.h>

namespace nfsrdma {

std::vector<Place> NfsInode::places() const {
    return found_at ? std::vector{*found_at} : std::vector<Place>();
}

bool NfsInode::break_opens() {
    const bool is_news = !contexts.empty() && !contexts.back().broken;
    for (OpenContext& context : contexts) context.mark_broken();
    invalidate();
    return is_news;
}

void OpenContext::mark_broken() {
    broken = lost_lock();
    if (ledger != nullptr) breakage_.store(*ledger, stored::BrokenOpen{key});
}

Error lost_lock() {
    return {Layer::nfs, EIO, "the server has lost a lock on this file; close it, and open it again"};
}

Error needs_version_4_2() {
    return {Layer::usage, EOPNOTSUPP, "this needs NFSv4.2"};
}

Result<void> Backend::check_posix_acls() const {
    return Error(Layer::usage, EOPNOTSUPP, "POSIX ACLs need NFSv3; NFSv4 has system.nfs4_acl");
}

io::Task<FoundAcls> Backend::get_posix_acls(Caller /*caller*/, const FileHandle& /*handle*/,
                                            bool /*is_directory*/) {
    co_return Backend::check_posix_acls().error();
}

io::Task<Attributes> Backend::set_posix_acls(Caller /*caller*/, const Entry& /*file*/,
                                             const PosixAcls& /*acls*/) {
    co_return Backend::check_posix_acls().error();
}

io::Task<Entry> Backend::lookup(Caller caller, const FileHandle& directory, const std::string& name) {
    CO_ASSIGN(const Walked walked, co_await walk(caller, directory, std::span(&name, 1)));
    co_return walked.entry;
}

io::Task<Entry> Backend::find_marked(Caller caller, const FileHandle& directory, const std::string& name,
                                     Time mark) {
    const Result<Entry> found = co_await lookup(caller, directory, name);
    if (!found && found.error().layer() != Layer::nfs) co_return found;
    if (found && found->attributes.type == FileType::regular && found->attributes.accessed == mark)
        co_return found;
    co_return Error(Layer::nfs, EEXIST);
}

NfsInodeRef Backend::find_inode(const FileHandle& handle) const {
    return inodes_ != nullptr ? inodes_->find(handle) : nullptr;
}

io::Task<Entry> Backend::lookup_parent(Caller caller, const FileHandle& directory) {
    const std::string name = "..";
    co_return co_await lookup(caller, directory, name);
}

Result<void> check_name(std::string_view name) {
    if (name.size() > max_name_length) return Error(Layer::usage, ENAMETOOLONG);
    if (name.empty() || name.find_first_of(std::string_view("/\0", 2)) != std::string_view::npos)
        return Error(Layer::usage, EINVAL);
    return {};
}

Result<void> check_openable(FileType type) {
    if (type == FileType::regular) return {};
    if (type == FileType::directory) return Error(Layer::usage, EISDIR);
    return Error(Layer::usage, type == FileType::symlink ? ELOOP : ENXIO);
}

bool permits(const Granted& granted, OpenMode mode) {
    const int to_read = mode.execute ? X_OK : R_OK;
    return rights::cover(granted.rights, (mode.read ? to_read : 0) | (mode.write ? W_OK : 0),
                         granted.attributes.type);
}

AttributeChanges after_exclusive_create(std::optional<uint32_t> permissions) {
    AttributeChanges changes;
    changes.permissions = permissions;
    changes.accessed.to = changes.modified.to = TimeChange::To::server_time;
    return changes;
}

Error absurd_reply(const char* what) {
    return {Layer::nfs, EIO, std::string("the server sent ") + what};
}

} // namespace nfsrdma
