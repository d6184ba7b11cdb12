// The C API's attributes.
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

AttributeChanges new_size(uint64_t size) {
    return {.size = size};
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

Job change_path(nfsrdma_client& client, std::string path, Follow follow, AttributeChanges changes) {
    CO_TRY(check(changes));
    CO_ASSIGN(const Entry entry, co_await find(client, path, follow));
    const Caller caller = client.caller();
    CO_TRY(co_await client.files().set_attributes(caller, entry.handle, changes, nullptr));
    co_return 0;
}

Job change_file(nfsrdma_file& file, AttributeChanges changes) {
    CO_TRY(check(changes));
    OpenFile& state = file.file->state();
    if (changes.size && !state.mode.write)
        co_return Error(Layer::usage, EBADF, "the file is not open for writing");
    const Caller caller = state.caller();
    CO_TRY(co_await file.client.files().set_attributes(caller, state.handle, changes, &state));
    co_return 0;
}

// The lookup's own attributes do, unless they are the root's or writes are under way.
Job stat_path(nfsrdma_client& client, std::string path, Follow follow, nfsrdma_attributes& attributes) {
    const Moment asked = client.files().now();
    CO_ASSIGN(Entry entry, co_await find(client, path, follow));
    if (entry.handle == client.backend().root().handle || client.files().has_forgotten_writes(asked) ||
        !client.files().reconcile(entry.handle, entry.attributes, asked)) {
        const Caller caller = client.caller();
        CO_ASSIGN(entry.attributes, co_await client.files().get_attributes(caller, entry.handle));
    }
    attributes = to_public(entry.attributes);
    co_return 0;
}

Job stat_file(nfsrdma_file& file, nfsrdma_attributes& attributes) {
    const Caller caller = file.client.caller();
    CO_ASSIGN(const Attributes fresh,
              co_await file.client.files().get_attributes(caller, file.file->handle()));
    attributes = to_public(fresh);
    co_return 0;
}

Job measure_space(nfsrdma_client& client, std::string path, nfsrdma_space& space) {
    CO_ASSIGN(const Entry entry, co_await find(client, path));
    const Caller caller = client.caller();
    CO_ASSIGN(const SpaceUsage usage, co_await client.backend().space_usage(caller, entry.handle));
    space = {.total_bytes = usage.total_bytes,
             .free_bytes = usage.free_bytes,
             .available_bytes = usage.available_bytes,
             .total_files = usage.total_files,
             .free_files = usage.free_files,
             .available_files = usage.available_files,
             .name_max = client.backend().limits().max_name,
             .reserved = {}};
    co_return 0;
}

Job check_access(nfsrdma_client& client, std::string path, int mode) {
    if ((mode & ~(R_OK | W_OK | X_OK)) != 0) co_return Error(Layer::usage, EINVAL, "the mode is not valid");
    CO_ASSIGN(const Entry entry, co_await find(client, path));
    if ((mode & W_OK) != 0) CO_TRY(client.files().check_writable());
    const Caller caller = client.caller();
    CO_ASSIGN(const Granted granted, co_await client.backend().access(caller, entry.handle));
    if (!rights::cover(granted.rights, mode, granted.attributes.type)) co_return Error(Layer::nfs, EACCES);
    co_return 0;
}

} // namespace

int nfsrdma_stat(nfsrdma_client* client, const char* path, nfsrdma_attributes* attributes) {
    return block(stat_path, client, path, Follow::last_link, attributes);
}

int nfsrdma_stat_async(nfsrdma_client* client, const char* path, nfsrdma_attributes* attributes,
                       nfsrdma_callback callback, void* user_data) {
    return submit({callback, user_data}, stat_path, client, path, Follow::last_link, attributes);
}

int nfsrdma_lstat(nfsrdma_client* client, const char* path, nfsrdma_attributes* attributes) {
    return block(stat_path, client, path, Follow::not_last_link, attributes);
}

int nfsrdma_lstat_async(nfsrdma_client* client, const char* path, nfsrdma_attributes* attributes,
                        nfsrdma_callback callback, void* user_data) {
    return submit({callback, user_data}, stat_path, client, path, Follow::not_last_link, attributes);
}

int nfsrdma_fstat(nfsrdma_file* file, nfsrdma_attributes* attributes) {
    return block(stat_file, file, attributes);
}

int nfsrdma_fstat_async(nfsrdma_file* file, nfsrdma_attributes* attributes, nfsrdma_callback callback,
                        void* user_data) {
    return submit({callback, user_data}, stat_file, file, attributes);
}

int nfsrdma_statfs(nfsrdma_client* client, const char* path, nfsrdma_space* space) {
    return block(measure_space, client, path, space);
}

int nfsrdma_statfs_async(nfsrdma_client* client, const char* path, nfsrdma_space* space,
                         nfsrdma_callback callback, void* user_data) {
    return submit({callback, user_data}, measure_space, client, path, space);
}

int nfsrdma_access(nfsrdma_client* client, const char* path, int mode) {
    return block(check_access, client, path, mode);
}

int nfsrdma_access_async(nfsrdma_client* client, const char* path, int mode, nfsrdma_callback callback,
                         void* user_data) {
    return submit({callback, user_data}, check_access, client, path, mode);
}

int nfsrdma_chmod(nfsrdma_client* client, const char* path, uint32_t mode) {
    return block(change_path, client, path, Follow::last_link, new_mode(mode));
}

int nfsrdma_chmod_async(nfsrdma_client* client, const char* path, uint32_t mode, nfsrdma_callback callback,
                        void* user_data) {
    return submit({callback, user_data}, change_path, client, path, Follow::last_link, new_mode(mode));
}

int nfsrdma_fchmod(nfsrdma_file* file, uint32_t mode) {
    return block(change_file, file, new_mode(mode));
}

int nfsrdma_fchmod_async(nfsrdma_file* file, uint32_t mode, nfsrdma_callback callback, void* user_data) {
    return submit({callback, user_data}, change_file, file, new_mode(mode));
}

int nfsrdma_chown(nfsrdma_client* client, const char* path, uint32_t uid, uint32_t gid) {
    return block(change_path, client, path, Follow::last_link, new_owner(uid, gid));
}

int nfsrdma_chown_async(nfsrdma_client* client, const char* path, uint32_t uid, uint32_t gid,
                        nfsrdma_callback callback, void* user_data) {
    return submit({callback, user_data}, change_path, client, path, Follow::last_link, new_owner(uid, gid));
}

int nfsrdma_lchown(nfsrdma_client* client, const char* path, uint32_t uid, uint32_t gid) {
    return block(change_path, client, path, Follow::not_last_link, new_owner(uid, gid));
}

int nfsrdma_lchown_async(nfsrdma_client* client, const char* path, uint32_t uid, uint32_t gid,
                         nfsrdma_callback callback, void* user_data) {
    return submit({callback, user_data}, change_path, client, path, Follow::not_last_link,
                  new_owner(uid, gid));
}

int nfsrdma_fchown(nfsrdma_file* file, uint32_t uid, uint32_t gid) {
    return block(change_file, file, new_owner(uid, gid));
}

int nfsrdma_fchown_async(nfsrdma_file* file, uint32_t uid, uint32_t gid, nfsrdma_callback callback,
                         void* user_data) {
    return submit({callback, user_data}, change_file, file, new_owner(uid, gid));
}

int nfsrdma_utimens(nfsrdma_client* client, const char* path, const nfsrdma_time* times) {
    return block(change_path, client, path, Follow::last_link, new_times(times));
}

int nfsrdma_utimens_async(nfsrdma_client* client, const char* path, const nfsrdma_time* times,
                          nfsrdma_callback callback, void* user_data) {
    return submit({callback, user_data}, change_path, client, path, Follow::last_link, new_times(times));
}

int nfsrdma_lutimens(nfsrdma_client* client, const char* path, const nfsrdma_time* times) {
    return block(change_path, client, path, Follow::not_last_link, new_times(times));
}

int nfsrdma_lutimens_async(nfsrdma_client* client, const char* path, const nfsrdma_time* times,
                           nfsrdma_callback callback, void* user_data) {
    return submit({callback, user_data}, change_path, client, path, Follow::not_last_link, new_times(times));
}

int nfsrdma_futimens(nfsrdma_file* file, const nfsrdma_time* times) {
    return block(change_file, file, new_times(times));
}

int nfsrdma_futimens_async(nfsrdma_file* file, const nfsrdma_time* times, nfsrdma_callback callback,
                           void* user_data) {
    return submit({callback, user_data}, change_file, file, new_times(times));
}

int nfsrdma_truncate(nfsrdma_client* client, const char* path, uint64_t size) {
    return block(change_path, client, path, Follow::last_link, new_size(size));
}

int nfsrdma_truncate_async(nfsrdma_client* client, const char* path, uint64_t size, nfsrdma_callback callback,
                           void* user_data) {
    return submit({callback, user_data}, change_path, client, path, Follow::last_link, new_size(size));
}

int nfsrdma_ftruncate(nfsrdma_file* file, uint64_t size) {
    return block(change_file, file, new_size(size));
}

int nfsrdma_ftruncate_async(nfsrdma_file* file, uint64_t size, nfsrdma_callback callback, void* user_data) {
    return submit({callback, user_data}, change_file, file, new_size(size));
}
