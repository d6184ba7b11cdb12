// The C API's functions on ranges of open files that move no data: locks, copies and holes.
#include <fcntl.h>

#include "lib/api/handles.hpp"
#include "lib/core/locking.hpp"
#include "lib/core/offloading.hpp"

using namespace nfsrdma;
using namespace nfsrdma::api;

namespace {

Result<Lock> lock_from(const nfsrdma_file& file, int type, uint64_t offset, uint64_t length) {
    if (type != F_RDLCK && type != F_WRLCK && type != F_UNLCK)
        return Error(Layer::usage, EINVAL, "the type must be F_RDLCK, F_WRLCK or F_UNLCK");
    if (offset > INT64_MAX) return Error(Layer::usage, EINVAL, "the offset is out of range");
    Lock lock = Lock::of(type == F_UNLCK   ? LockType::none
                         : type == F_RDLCK ? LockType::shared
                                           : LockType::exclusive,
                         offset, length);
    lock.owner.id = file.serial;
    return lock;
}

Result<void> check_same_client(const nfsrdma_file& from, const nfsrdma_file& to) {
    if (&from.client != &to.client)
        return Error(Layer::usage, EXDEV, "the files belong to different clients");
    return {};
}

} // namespace

int nfsrdma_lock(nfsrdma_file* file, int type, uint64_t offset, uint64_t length, int flags) {
    return block_for_status(file, {}, nullptr, [&]() -> io::Task<void> {
        if ((flags & ~NFSRDMA_LOCK_WAIT) != 0)
            co_return Error(Layer::usage, EINVAL, "a flag is not supported");
        CO_ASSIGN(const Lock lock, lock_from(*file, type, offset, length));
        LockWait wait(file->client.environment.loop);
        co_return co_await set_lock(file->client.files(), *file->file, lock, flags != 0 ? &wait : nullptr);
    });
}

int nfsrdma_test_lock(nfsrdma_file* file, int* type, uint64_t* offset, uint64_t* length) {
    return block_for_status(file, {type, offset, length}, nullptr, [&]() -> io::Task<void> {
        CO_ASSIGN(const Lock lock, lock_from(*file, *type, *offset, *length));
        if (lock.type == LockType::none) co_return Error(Layer::usage, EINVAL, "F_UNLCK cannot be tested");
        CO_ASSIGN(const std::optional<Lock> conflict,
                  co_await test_lock(file->client.files(), *file->file, lock));
        *type = !conflict ? F_UNLCK : conflict->type == LockType::shared ? F_RDLCK : F_WRLCK;
        if (!conflict) co_return {};
        *offset = conflict->start;
        *length = conflict->length();
        co_return {};
    });
}

int64_t nfsrdma_copy_range(nfsrdma_file* from, uint64_t from_offset, nfsrdma_file* to, uint64_t to_offset,
                           uint64_t length) {
    return block(to, {from}, nullptr, [&]() -> io::Task<uint64_t> {
        CO_TRY(check_same_client(*from, *to));
        const CopyRange range{from_offset, to_offset, length};
        co_return co_await copy_range(to->client.files(), *from->file, *to->file, range);
    });
}

int nfsrdma_clone_range(nfsrdma_file* from, uint64_t from_offset, nfsrdma_file* to, uint64_t to_offset,
                        uint64_t length) {
    return block_for_status(to, {from}, nullptr, [&]() -> io::Task<void> {
        CO_TRY(check_same_client(*from, *to));
        const CopyRange range{from_offset, to_offset, length};
        co_return co_await clone_range(to->client.files(), *from->file, *to->file, range);
    });
}

int64_t nfsrdma_seek_data(nfsrdma_file* file, uint64_t offset) {
    return block(file, {}, nullptr,
                 [&] { return seek(file->client.files(), *file->file, offset, Content::data); });
}

int64_t nfsrdma_seek_hole(nfsrdma_file* file, uint64_t offset) {
    return block(file, {}, nullptr,
                 [&] { return seek(file->client.files(), *file->file, offset, Content::hole); });
}

int nfsrdma_allocate(nfsrdma_file* file, uint64_t offset, uint64_t length) {
    return block_for_status(file, {}, nullptr, [&] {
        return set_space(file->client.files(), *file->file, offset, length, Content::data);
    });
}

int nfsrdma_deallocate(nfsrdma_file* file, uint64_t offset, uint64_t length) {
    return block_for_status(file, {}, nullptr, [&] {
        return set_space(file->client.files(), *file->file, offset, length, Content::hole);
    });
}
