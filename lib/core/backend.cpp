#include "lib/core/backend.hpp"

#include <sys/xattr.h>
#include <unistd.h>

namespace nfsrdma {
namespace {

constexpr int max_create_races = 4;

template <class T>
io::Task<T> refuse(Error error) {
    co_return error;
}

} // namespace

Error lost_lock() {
    return {Layer::nfs, EIO, "the server has lost a lock on this file; close it, and open it again"};
}

Error needs_version_4_2() {
    return {Layer::usage, EOPNOTSUPP, "this needs NFSv4.2"};
}

io::Task<ReadByName> Backend::read_by_name(Caller /*caller*/, const FileHandle& /*directory*/,
                                           std::span<const std::string> /*names*/,
                                           io::Payload /*destination*/) {
    return refuse<ReadByName>({Layer::usage, EOPNOTSUPP});
}

io::Task<WriteReply> Backend::copy(OpenFile& /*from*/, OpenFile& /*to*/, CopyRange /*range*/) {
    return refuse<WriteReply>(needs_version_4_2());
}

io::Task<void> Backend::clone(OpenFile& /*from*/, OpenFile& /*to*/, CopyRange /*range*/) {
    return refuse<void>(needs_version_4_2());
}

io::Task<uint64_t> Backend::seek(OpenFile& /*file*/, uint64_t /*offset*/, Content /*content*/) {
    return refuse<uint64_t>(needs_version_4_2());
}

io::Task<void> Backend::set_space(OpenFile& /*file*/, uint64_t /*offset*/, uint64_t /*length*/,
                                  Content /*content*/) {
    return refuse<void>(needs_version_4_2());
}

io::Task<std::string> Backend::get_xattr(Caller /*caller*/, const FileHandle& /*handle*/,
                                         const std::string& /*name*/) {
    return refuse<std::string>(needs_version_4_2());
}

io::Task<void> Backend::set_xattr(Caller /*caller*/, const FileHandle& /*handle*/,
                                  const std::string& /*name*/, const std::string& /*value*/,
                                  XattrMode /*mode*/) {
    return refuse<void>(needs_version_4_2());
}

io::Task<void> Backend::remove_xattr(Caller /*caller*/, const FileHandle& /*handle*/,
                                     const std::string& /*name*/) {
    return refuse<void>(needs_version_4_2());
}

io::Task<std::vector<std::string>> Backend::list_xattrs(Caller /*caller*/, const FileHandle& /*handle*/) {
    co_return std::vector<std::string>();
}

// The server is never asked to open a name that exists: such a file needs its permission checked,
// and its handle known before its state changes.
io::Task<Opened> Backend::create(rpc::SharedCredential credential, const FileHandle& directory,
                                 const std::string& name, OpenMode mode, Creation creation) {
    const Caller caller{credential.get()};
    for (int race = 1;; ++race) {
        Result<Opened> made = co_await create_new(credential, directory, name, mode, creation);
        const int code = made ? 0 : made.error().code();
        if (creation.exclusive && code == EISDIR) co_return made.error().with_code(EEXIST);
        if (creation.exclusive || (code != EEXIST && code != EACCES && code != EROFS && code != EISDIR))
            co_return made;

        const Result<Entry> found = co_await lookup(caller, directory, name);
        if (found) {
            CO_TRY(check_openable(found->attributes.type));
            co_return co_await open(credential, found->handle, mode);
        }
        if (found.error().code() != ENOENT) co_return found.error();
        if (code != EEXIST || race == max_create_races) co_return made;
    }
}

io::Task<Entry> Backend::lookup(Caller caller, const FileHandle& directory, const std::string& name) {
    CO_ASSIGN(const Walked walked, co_await walk(caller, directory, std::span(&name, 1)));
    co_return walked.entry;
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

Result<XattrMode> xattr_mode_of(int flags) {
    if (flags == 0) return XattrMode::either;
    if (flags == XATTR_CREATE) return XattrMode::create;
    if (flags == XATTR_REPLACE) return XattrMode::replace;
    return Error(Layer::usage, EINVAL, "the flags must be 0, XATTR_CREATE or XATTR_REPLACE");
}

bool permits(const Granted& granted, OpenMode mode) {
    const int to_read = mode.execute ? X_OK : R_OK;
    return rights::cover(granted.rights, (mode.read ? to_read : 0) | (mode.write ? W_OK : 0),
                         granted.attributes.type);
}

AttributeChanges after_exclusive_create(const Creation& creation) {
    AttributeChanges changes;
    changes.permissions = creation.permissions;
    changes.accessed.to = changes.modified.to = TimeChange::To::server_time;
    return changes;
}

Error absurd_reply(const char* what) {
    return {Layer::nfs, EIO, std::string("the server sent ") + what};
}

} // namespace nfsrdma
