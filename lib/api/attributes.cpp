// The C API's attributes.
#include <fcntl.h>
#include <sys/stat.h>

#include "lib/api/operation.hpp"

using namespace nfsrdma;
using namespace nfsrdma::api;

namespace {

AttributeChanges new_mode(uint32_t mode) {
    return {.permissions = mode & 07777};
}

AttributeChanges new_owner(uint32_t uid, uint32_t gid) {
    AttributeChanges changes;
    if (uid != UINT32_MAX) changes.uid = uid;
    if (gid != UINT32_MAX) changes.gid = gid;
    return changes;
}

TimeChange time_change(const nfsrdma_time* time) {
    if (time != nullptr && time->reserved != 0)
        return {TimeChange::To::given_time, {0, UINT32_MAX}}; // refused below
    if (time == nullptr || time->nanoseconds == UTIME_NOW) return {TimeChange::To::server_time, {}};
    if (time->nanoseconds == UTIME_OMIT) return {};
    return {TimeChange::To::given_time, {time->seconds, time->nanoseconds}};
}

AttributeChanges new_times(const nfsrdma_time* times) {
    return {.accessed = time_change(times), .modified = time_change(times != nullptr ? times + 1 : nullptr)};
}

Result<void> check(const AttributeChanges& changes) {
    if (std::max(changes.accessed.time.nanoseconds, changes.modified.time.nanoseconds) >= std::nano::den)
        return Error(Layer::usage, EINVAL,
                     "a time's nanoseconds are out of range, or its reserved member is not zero");
    return {};
}

Action change_path(nfsrdma_client& client, Start start, std::string path, int flags,
                   AttributeChanges changes) {
    CO_TRY(check(changes));
    CO_ASSIGN(const Follow follow, follow_from(flags));
    CO_ASSIGN(vfs::Pathnames paths, start.in(client));
    CO_ASSIGN(const vfs::InodeRef inode, co_await paths.find(path, follow));
    co_return co_await vfs::set_attributes(*inode, paths.caller(), changes, nullptr);
}

Action change_file(nfsrdma_file& file, AttributeChanges changes) {
    CO_TRY(check(changes));
    OpenContext& context = file.file->context();
    if (changes.size && !context.mode.write)
        co_return Error(Layer::usage, EBADF, "the file is not open for writing");
    co_return co_await vfs::set_attributes(file.file->inode(), context.caller(), changes, &context);
}

Job stat_path(nfsrdma_client& client, Start start, std::string path, int flags,
              nfsrdma_attributes& attributes) {
    CO_ASSIGN(const Follow follow, follow_from(flags));
    CO_ASSIGN(vfs::Pathnames paths, start.in(client));
    CO_ASSIGN(const Attributes found, co_await paths.stat(path, follow));
    attributes = to_public(found);
    co_return 0;
}

Job stat_file(nfsrdma_file& file, nfsrdma_attributes& attributes) {
    CO_ASSIGN(const Attributes fresh,
              co_await vfs::get_attributes(file.file->inode(), file.file->context().caller()));
    attributes = to_public(fresh);
    co_return 0;
}

Job measure_space(nfsrdma_client& client, std::string path, nfsrdma_space& space) {
    CO_ASSIGN(const vfs::InodeRef inode, co_await client.pathnames->find(path));
    CO_ASSIGN(const SpaceUsage usage, co_await vfs::space_usage(*inode, client.pathnames->caller()));
    space = {.total_bytes = usage.total_bytes,
             .free_bytes = usage.free_bytes,
             .available_bytes = usage.available_bytes,
             .total_files = usage.total_files,
             .free_files = usage.free_files,
             .available_files = usage.available_files,
             .name_max = client.superblock().limits().max_name,
             .reserved = {}};
    co_return 0;
}

Action check_access(nfsrdma_client& client, Start start, std::string path, int mode) {
    if ((mode & ~(R_OK | W_OK | X_OK)) != 0) co_return Error(Layer::usage, EINVAL, "the mode is not valid");
    CO_ASSIGN(vfs::Pathnames paths, start.in(client));
    CO_ASSIGN(const vfs::InodeRef inode, co_await paths.find(path));
    if ((mode & W_OK) != 0) CO_TRY(client.superblock().check_writable());
    co_return co_await vfs::check_access(*inode, paths.credential, mode);
}

} // namespace

DEFINE_TWINS(int, nfsrdma_stat, (nfsrdma_client* client, const char* path, nfsrdma_attributes* attributes),
             stat_path, client, nullptr, path, 0, attributes)
DEFINE_TWINS(int, nfsrdma_lstat, (nfsrdma_client* client, const char* path, nfsrdma_attributes* attributes),
             stat_path, client, nullptr, path, AT_SYMLINK_NOFOLLOW, attributes)
DEFINE_TWINS(int, nfsrdma_fstat, (nfsrdma_file* file, nfsrdma_attributes* attributes), stat_file, file,
             attributes)
DEFINE_TWINS(int, nfsrdma_statfs, (nfsrdma_client* client, const char* path, nfsrdma_space* space),
             measure_space, client, path, space)
DEFINE_TWINS(int, nfsrdma_access, (nfsrdma_client* client, const char* path, int mode), check_access, client,
             nullptr, path, mode)
DEFINE_TWINS(int, nfsrdma_chmod, (nfsrdma_client* client, const char* path, uint32_t mode), change_path,
             client, nullptr, path, 0, new_mode(mode))
DEFINE_TWINS(int, nfsrdma_fchmod, (nfsrdma_file* file, uint32_t mode), change_file, file, new_mode(mode))
DEFINE_TWINS(int, nfsrdma_chown, (nfsrdma_client* client, const char* path, uint32_t uid, uint32_t gid),
             change_path, client, nullptr, path, 0, new_owner(uid, gid))
DEFINE_TWINS(int, nfsrdma_lchown, (nfsrdma_client* client, const char* path, uint32_t uid, uint32_t gid),
             change_path, client, nullptr, path, AT_SYMLINK_NOFOLLOW, new_owner(uid, gid))
DEFINE_TWINS(int, nfsrdma_fchown, (nfsrdma_file* file, uint32_t uid, uint32_t gid), change_file, file,
             new_owner(uid, gid))
DEFINE_TWINS(int, nfsrdma_utimens, (nfsrdma_client* client, const char* path, const nfsrdma_time* times),
             change_path, client, nullptr, path, 0, new_times(times))
DEFINE_TWINS(int, nfsrdma_lutimens, (nfsrdma_client* client, const char* path, const nfsrdma_time* times),
             change_path, client, nullptr, path, AT_SYMLINK_NOFOLLOW, new_times(times))
DEFINE_TWINS(int, nfsrdma_futimens, (nfsrdma_file* file, const nfsrdma_time* times), change_file, file,
             new_times(times))
DEFINE_TWINS(int, nfsrdma_truncate, (nfsrdma_client* client, const char* path, uint64_t size), change_path,
             client, nullptr, path, 0, AttributeChanges{.size = size})
DEFINE_TWINS(int, nfsrdma_ftruncate, (nfsrdma_file* file, uint64_t size), change_file, file,
             AttributeChanges{.size = size})

DEFINE_TWINS(int, nfsrdma_statat,
             (nfsrdma_dir * dir, const char* path, int flags, nfsrdma_attributes* attributes), stat_path,
             client_of(dir), dir, path, flags, attributes)
DEFINE_TWINS(int, nfsrdma_accessat, (nfsrdma_dir * dir, const char* path, int mode), check_access,
             client_of(dir), dir, path, mode)
DEFINE_TWINS(int, nfsrdma_chmodat, (nfsrdma_dir * dir, const char* path, uint32_t mode), change_path,
             client_of(dir), dir, path, 0, new_mode(mode))
DEFINE_TWINS(int, nfsrdma_chownat,
             (nfsrdma_dir * dir, const char* path, uint32_t uid, uint32_t gid, int flags), change_path,
             client_of(dir), dir, path, flags, new_owner(uid, gid))
DEFINE_TWINS(int, nfsrdma_utimensat,
             (nfsrdma_dir * dir, const char* path, const nfsrdma_time* times, int flags), change_path,
             client_of(dir), dir, path, flags, new_times(times))
