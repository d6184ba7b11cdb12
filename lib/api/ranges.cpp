// The C API's functions on ranges of open files that move no data: locks, copies and holes.
#include <fcntl.h>

#include "lib/api/operation.hpp"

using namespace nfsrdma;
using namespace nfsrdma::api;

namespace {

Result<FileLock> lock_from(const nfsrdma_file& file, int type, uint64_t offset, uint64_t length) {
    if (type != F_RDLCK && type != F_WRLCK && type != F_UNLCK)
        return Error(Layer::usage, EINVAL, "the type must be F_RDLCK, F_WRLCK or F_UNLCK");
    if (offset > INT64_MAX) return Error(Layer::usage, EINVAL, "the offset is out of range");
    FileLock lock = FileLock::of(lock_type_of(type), offset, length);
    lock.owner.id = file.serial;
    return lock;
}

Action change_lock(nfsrdma_file& file, int type, uint64_t offset, uint64_t length, int flags) {
    if ((flags & ~NFSRDMA_LOCK_WAIT) != 0) co_return Error(Layer::usage, EINVAL, "a flag is not supported");
    CO_ASSIGN(const FileLock lock, lock_from(file, type, offset, length));
    vfs::LockWait wait(file.client.environment.loop);
    co_return co_await vfs::set_lock(*file.file, lock, flags != 0 ? &wait : nullptr);
}

Job find_conflict(nfsrdma_file& file, int& type, uint64_t& offset, uint64_t& length) {
    CO_ASSIGN(const FileLock lock, lock_from(file, type, offset, length));
    if (lock.type == LockType::none) co_return Error(Layer::usage, EINVAL, "F_UNLCK cannot be tested");
    CO_ASSIGN(const std::optional<FileLock> conflict, co_await vfs::test_lock(*file.file, lock));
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
    co_return co_await vfs::copy_range(*from.file, *to.file, range);
}

Action clone_between(nfsrdma_file& to, nfsrdma_file& from, CopyRange range) {
    if (&from.client != &to.client) co_return different_clients();
    co_return co_await vfs::clone_range(*from.file, *to.file, range);
}

Job seek_content(nfsrdma_file& file, uint64_t offset, Content content) {
    return vfs::seek(*file.file, offset, content);
}

Action change_space(nfsrdma_file& file, uint64_t offset, uint64_t length, Content content) {
    return vfs::set_space(*file.file, offset, length, content);
}

} // namespace

DEFINE_TWINS(int, nfsrdma_lock, (nfsrdma_file* file, int type, uint64_t offset, uint64_t length, int flags),
             change_lock, file, type, offset, length, flags)
DEFINE_TWINS(int, nfsrdma_test_lock, (nfsrdma_file* file, int* type, uint64_t* offset, uint64_t* length),
             find_conflict, file, type, offset, length)
DEFINE_TWINS(int64_t, nfsrdma_copy_range,
             (nfsrdma_file* from, uint64_t from_offset, nfsrdma_file* to, uint64_t to_offset,
              uint64_t length),
             copy_between, to, from, CopyRange{from_offset, to_offset, length})
DEFINE_TWINS(int, nfsrdma_clone_range,
             (nfsrdma_file* from, uint64_t from_offset, nfsrdma_file* to, uint64_t to_offset,
              uint64_t length),
             clone_between, to, from, CopyRange{from_offset, to_offset, length})
DEFINE_TWINS(int64_t, nfsrdma_seek_data, (nfsrdma_file* file, uint64_t offset), seek_content, file, offset,
             Content::data)
DEFINE_TWINS(int64_t, nfsrdma_seek_hole, (nfsrdma_file* file, uint64_t offset), seek_content, file, offset,
             Content::hole)
DEFINE_TWINS(int, nfsrdma_allocate, (nfsrdma_file* file, uint64_t offset, uint64_t length), change_space,
             file, offset, length, Content::data)
DEFINE_TWINS(int, nfsrdma_deallocate, (nfsrdma_file* file, uint64_t offset, uint64_t length), change_space,
             file, offset, length, Content::hole)
