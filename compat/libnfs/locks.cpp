// Locks on ranges of a file.
#include <fcntl.h>

#include "compat/libnfs/call.hpp"
#include "compat/libnfs/whence.hpp"

using namespace nfsrdma::libnfs;

namespace {

enum class Locking : uint8_t { attempt, wait, test };

// Lets a close find an asynchronous wait, and end it.
class LockWait {
public:
    LockWait(const Call& call, nfsfh& file) : call_(call), file_(file) {
        if (!call.blocks()) file.lock_waits.push_back(&call);
    }
    LockWait(const LockWait&) = delete;
    LockWait& operator=(const LockWait&) = delete;
    ~LockWait() {
        if (!call_.blocks()) file_.lock_waits.remove(&call_);
    }

private:
    const Call& call_;
    nfsfh& file_;
};

Job lock_range(Call& call, std::shared_ptr<nfsfh> file, nfs4_flock range, Locking locking) {
    if (!is_whence(range.l_whence))
        co_return call.refuse(EINVAL, "l_whence must be SEEK_SET, SEEK_CUR or SEEK_END");
    Turn turn(call, *file);
    co_await turn.wait();
    nfsrdma_attributes attributes{};
    if (range.l_whence == SEEK_END) co_await call.must(TWINS(fstat), file->handle, &attributes);
    uint64_t start = range.l_whence == SEEK_CUR ? file->position : attributes.size;
    if (!displace(start, static_cast<int64_t>(range.l_start)))
        co_return call.refuse(EINVAL, "the lock's start is out of range");
    // NFSv4 writes "to the end" as all ones, and libnfs passes lengths straight on.
    uint64_t length = range.l_len == UINT64_MAX ? 0 : range.l_len;

    if (locking == Locking::test) {
        co_await call.must(TWINS(test_lock), file->handle, &range.l_type, &start, &length);
        co_return range.l_type == F_UNLCK ? 0 : call.refuse(EAGAIN, "another owner holds a lock there");
    }
    if (locking == Locking::attempt || range.l_type == F_UNLCK) {
        co_await call.must(TWINS(lock), file->handle, range.l_type, start, length, 0);
        co_return 0;
    }
    if (call.context.is_closing) co_return call.context.check_open();
    // The file's other operations go on meanwhile. This one starts first, so that a close can cancel it.
    const LockWait wait(call, *file);
    nfsrdma_file* handle = file->handle;
    if (call.blocks()) turn.end();
    const Call::Step locked = call.must(TWINS(lock), handle, range.l_type, start, length, NFSRDMA_LOCK_WAIT);
    turn.end();
    co_await locked;
    co_return 0;
}

Job refuse_lock(Call& call) {
    co_return call.refuse(EINVAL, "the lock's operation is unknown, or its range is NULL");
}

Job lock_as_lockf(Call& call, std::shared_ptr<nfsfh> file, nfs4_lock_op operation, uint64_t length) {
    if (operation > NFS4_F_TEST) return refuse_lock(call);
    const nfs4_flock range{operation == NFS4_F_ULOCK ? F_UNLCK : F_WRLCK, SEEK_CUR, 0, 0, length};
    const Locking locking = operation == NFS4_F_LOCK   ? Locking::wait
                            : operation == NFS4_F_TEST ? Locking::test
                                                       : Locking::attempt;
    return lock_range(call, std::move(file), range, locking);
}

Job lock_as_fcntl(Call& call, std::shared_ptr<nfsfh> file, nfs4_fcntl_op operation, void* argument) {
    if (operation > NFS4_F_SETLKW || argument == nullptr) return refuse_lock(call);
    return lock_range(call, std::move(file), *static_cast<nfs4_flock*>(argument),
                      operation == NFS4_F_SETLKW ? Locking::wait : Locking::attempt);
}

} // namespace

// clang-format off
DEFINE_TWINS(nfs_lockf, (nfsfh* file, nfs4_lock_op operation, uint64_t length),
             start_on, lock_as_lockf, file, operation, length)
DEFINE_TWINS(nfs_fcntl, (nfsfh* file, nfs4_fcntl_op operation, void* argument),
             start_on, lock_as_fcntl, file, operation, argument)
// clang-format on
