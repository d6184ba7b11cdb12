// The C API's functions on ranges of open files that move no data: locks, copies and holes.
#include <fcntl.h>

#include "lib/api/operation.hpp"
#include "lib/core/locking.hpp"
#include "lib/core/server_side.hpp"

using namespace nfsrdma;
using namespace nfsrdma::api;

namespace {

Result<Lock> lock_from(const nfsrdma_file& file, int type, uint64_t offset, uint64_t length) {
    if (type != F_RDLCK && type != F_WRLCK && type != F_UNLCK)
        return Error(Layer::usage, EINVAL, "the type must be F_RDLCK, F_WRLCK or F_UNLCK");
    if (offset > INT64_MAX) return Error(Layer::usage, EINVAL, "the offset is out of range");
    Lock lock = Lock::of(lock_type_of(type), offset, length);
    lock.owner.id = file.serial;
    return lock;
}

Job change_lock(nfsrdma_file& file, int type, uint64_t offset, uint64_t length, int flags) {
    if ((flags & ~NFSRDMA_LOCK_WAIT) != 0) co_return Error(Layer::usage, EINVAL, "a flag is not supported");
    CO_ASSIGN(const Lock lock, lock_from(file, type, offset, length));
    LockWait wait(file.client.environment.loop);
    CO_TRY(co_await set_lock(file.client.files(), *file.file, lock, flags != 0 ? &wait : nullptr));
    co_return 0;
}

Job find_conflict(nfsrdma_file& file, int& type, uint64_t& offset, uint64_t& length) {
    CO_ASSIGN(const Lock lock, lock_from(file, type, offset, length));
    if (lock.type == LockType::none) co_return Error(Layer::usage, EINVAL, "F_UNLCK cannot be tested");
    CO_ASSIGN(const std::optional<Lock> conflict, co_await test_lock(file.client.files(), *file.file, lock));
    type = fcntl_type_of(conflict ? conflict->type : LockType::none);
    if (!conflict) co_return 0;
    offset = conflict->start;
    length = conflict->length();
    co_return 0;
}

Error different_clients() {
    return {Layer::usage, EXDEV, "the files belong to different clients"};
}

Job copy_between(nfsrdma_file& to, nfsrdma_file& from, CopyRange range) {
    if (&from.client != &to.client) co_return different_clients();
    co_return co_await copy_range(to.client.files(), *from.file, *to.file, range);
}

Job clone_between(nfsrdma_file& to, nfsrdma_file& from, CopyRange range) {
    if (&from.client != &to.client) co_return different_clients();
    CO_TRY(co_await clone_range(to.client.files(), *from.file, *to.file, range));
    co_return 0;
}

Job seek_content(nfsrdma_file& file, uint64_t offset, Content content) {
    co_return co_await seek(file.client.files(), *file.file, offset, content);
}

Job change_space(nfsrdma_file& file, uint64_t offset, uint64_t length, Content content) {
    CO_TRY(co_await set_space(file.client.files(), *file.file, offset, length, content));
    co_return 0;
}

} // namespace

int nfsrdma_lock(nfsrdma_file* file, int type, uint64_t offset, uint64_t length, int flags) {
    return block(change_lock, file, type, offset, length, flags);
}

int nfsrdma_lock_async(nfsrdma_file* file, int type, uint64_t offset, uint64_t length, int flags,
                       nfsrdma_callback callback, void* user_data) {
    return submit({callback, user_data}, change_lock, file, type, offset, length, flags);
}

int nfsrdma_test_lock(nfsrdma_file* file, int* type, uint64_t* offset, uint64_t* length) {
    return block(find_conflict, file, type, offset, length);
}

int nfsrdma_test_lock_async(nfsrdma_file* file, int* type, uint64_t* offset, uint64_t* length,
                            nfsrdma_callback callback, void* user_data) {
    return submit({callback, user_data}, find_conflict, file, type, offset, length);
}

int64_t nfsrdma_copy_range(nfsrdma_file* from, uint64_t from_offset, nfsrdma_file* to, uint64_t to_offset,
                           uint64_t length) {
    return block<int64_t>(copy_between, to, from, CopyRange{from_offset, to_offset, length});
}

int nfsrdma_copy_range_async(nfsrdma_file* from, uint64_t from_offset, nfsrdma_file* to, uint64_t to_offset,
                             uint64_t length, nfsrdma_callback callback, void* user_data) {
    return submit({callback, user_data}, copy_between, to, from, CopyRange{from_offset, to_offset, length});
}

int nfsrdma_clone_range(nfsrdma_file* from, uint64_t from_offset, nfsrdma_file* to, uint64_t to_offset,
                        uint64_t length) {
    return block(clone_between, to, from, CopyRange{from_offset, to_offset, length});
}

int nfsrdma_clone_range_async(nfsrdma_file* from, uint64_t from_offset, nfsrdma_file* to, uint64_t to_offset,
                              uint64_t length, nfsrdma_callback callback, void* user_data) {
    return submit({callback, user_data}, clone_between, to, from, CopyRange{from_offset, to_offset, length});
}

int64_t nfsrdma_seek_data(nfsrdma_file* file, uint64_t offset) {
    return block<int64_t>(seek_content, file, offset, Content::data);
}

int nfsrdma_seek_data_async(nfsrdma_file* file, uint64_t offset, nfsrdma_callback callback, void* user_data) {
    return submit({callback, user_data}, seek_content, file, offset, Content::data);
}

int64_t nfsrdma_seek_hole(nfsrdma_file* file, uint64_t offset) {
    return block<int64_t>(seek_content, file, offset, Content::hole);
}

int nfsrdma_seek_hole_async(nfsrdma_file* file, uint64_t offset, nfsrdma_callback callback, void* user_data) {
    return submit({callback, user_data}, seek_content, file, offset, Content::hole);
}

int nfsrdma_allocate(nfsrdma_file* file, uint64_t offset, uint64_t length) {
    return block(change_space, file, offset, length, Content::data);
}

int nfsrdma_allocate_async(nfsrdma_file* file, uint64_t offset, uint64_t length, nfsrdma_callback callback,
                           void* user_data) {
    return submit({callback, user_data}, change_space, file, offset, length, Content::data);
}

int nfsrdma_deallocate(nfsrdma_file* file, uint64_t offset, uint64_t length) {
    return block(change_space, file, offset, length, Content::hole);
}

int nfsrdma_deallocate_async(nfsrdma_file* file, uint64_t offset, uint64_t length, nfsrdma_callback callback,
                             void* user_data) {
    return submit({callback, user_data}, change_space, file, offset, length, Content::hole);
}
