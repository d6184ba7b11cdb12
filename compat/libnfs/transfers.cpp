#include "compat/libnfs/transfers.hpp"

#include "compat/libnfs/call.hpp"

namespace nfsrdma::libnfs {
namespace {

// The library copies a write of this size at once. A smaller one is copied here, so that it can wait for a
// batch.
constexpr size_t least_unbatched_write = size_t{128} << 10;

int check_extent(nfs_context* nfs, const Extent& extent) {
    if (nfs == nullptr) return -EINVAL;
    if (const int status = nfs->check_open(); status < 0) return status;
    return check_file(*nfs, extent.file);
}

int start_in_turn(const Caller& caller, auto operation, const Extent& extent, auto bytes) {
    return start_on(caller, operation, extent.file, bytes, extent.count, Offset(extent.offset));
}

} // namespace

int Transfers::start(BufferPool::Use use, const Extent& extent, void* bytes, nfs_cb callback,
                     void* user_data) noexcept {
    if (callback == nullptr) return context_.fail(-EINVAL, "the callback is NULL");
    if (const int status = context_.check_serviced(); status < 0) return status;
    const size_t count = clamp_count(extent.count);
    const bool must_copy = use == BufferPool::Use::write && dialect.copies_at_submission && bytes != nullptr;
    const bool is_copied_by_library = must_copy && count >= least_unbatched_write;
    if (is_copied_by_library) submit_deferred();
    BufferPool::Buffer buffer;
    try {
        if (first_idle_ == nullptr) first_idle_ = &all_.emplace_back();
        if (use == BufferPool::Use::read && bytes == nullptr) buffer = buffers.take(use, count);
        if (must_copy && !is_copied_by_library) buffer = buffers.copy_of(bytes, count);
    } catch (const std::bad_alloc&) {
        return context_.fail(-ENOMEM, "out of memory");
    }
    if (buffer) bytes = buffer.get();
    Transfer& transfer = *std::exchange(first_idle_, first_idle_->next);
    transfer = {.owner = this,
                .next = nullptr,
                .file = extent.file->weak_from_this().lock(),
                .serial = extent.file->begin_transfer(),
                .use = use,
                .is_copied_by_library = is_copied_by_library,
                .offset = extent.offset,
                .count = count,
                .bytes = bytes,
                .buffer = std::move(buffer),
                .callback = callback,
                .user_data = user_data};
    ++context_.pending;

    // What callbacks start is a batch already.
    if (!is_copied_by_library &&
        (first_deferred_ != nullptr || (in_flight_ > 0 && !context_.is_in_callback()))) {
        (first_deferred_ != nullptr ? last_deferred_->next : first_deferred_) = &transfer;
        last_deferred_ = &transfer;
        return 0;
    }
    const int status = submit(transfer);
    if (status < 0) {
        --context_.pending;
        recycle(transfer);
    }
    return status;
}

int Transfers::submit(Transfer& transfer) {
    nfsrdma_file* file = transfer.file->handle;
    const auto write = transfer.is_copied_by_library ? nfsrdma_pwrite_copy_async : nfsrdma_pwrite_async;
    const int status = context_.check(
        transfer.use == BufferPool::Use::read
            ? nfsrdma_pread_async(file, transfer.bytes, transfer.count, transfer.offset, on_result, &transfer)
            : write(file, transfer.bytes, transfer.count, transfer.offset, on_result, &transfer));
    if (status == 0) ++in_flight_;
    return status;
}

void Transfers::submit_batch() {
    const bool is_batch = first_deferred_->next != nullptr && nfsrdma_begin_batch(context_.client) == 0;
    while (first_deferred_ != nullptr) {
        Transfer& transfer = *std::exchange(first_deferred_, first_deferred_->next);
        if (const int status = submit(transfer); status < 0) finish(transfer, status);
    }
    if (is_batch) nfsrdma_end_batch(context_.client);
}

void Transfers::on_result(int64_t result, void* transfer) {
    Transfer& ended = *static_cast<Transfer*>(transfer);
    Transfers& self = *ended.owner;
    --self.in_flight_;
    self.finish(ended, self.context_.check(result));
}

// libnfs 6 passes no data for a read, yet fio copies from there.
void Transfers::finish(Transfer& transfer, int status) {
    void* data = transfer.use == BufferPool::Use::read ? transfer.bytes : nullptr;
    context_.deliver(transfer.callback, status, data, transfer.user_data);
    recycle(transfer);
}

void Transfers::recycle(Transfer& transfer) {
    const std::shared_ptr<nfsfh> file = std::move(transfer.file);
    transfer.buffer.reset();
    transfer.next = std::exchange(first_idle_, &transfer);
    file->end_transfer(transfer.serial);
}

int read_at(nfs_context* nfs, const Extent& extent, void* bytes) {
    if (const int status = check_extent(nfs, extent); status < 0) return status;
    if (extent.file->has_change_queued()) return start_in_turn(blocking(nfs), read_in_turn, extent, bytes);
    nfs->transfers.submit_deferred();
    return nfs->check(nfsrdma_pread(extent.file->handle, bytes, clamp_count(extent.count), extent.offset));
}

int write_at(nfs_context* nfs, const Extent& extent, const void* bytes) {
    if (const int status = check_extent(nfs, extent); status < 0) return status;
    if (extent.file->has_change_queued()) return start_in_turn(blocking(nfs), write_in_turn, extent, bytes);
    nfs->transfers.submit_deferred();
    return nfs->check(nfsrdma_pwrite(extent.file->handle, bytes, clamp_count(extent.count), extent.offset));
}

int start_read_at(nfs_context* nfs, const Extent& extent, void* bytes, nfs_cb callback, void* user_data) {
    if (const int status = check_extent(nfs, extent); status < 0) return status;
    if (extent.file->has_change_queued())
        return start_in_turn(asynchronous(nfs, callback, user_data), read_in_turn, extent, bytes);
    return nfs->transfers.start(BufferPool::Use::read, extent, bytes, callback, user_data);
}

int start_write_at(nfs_context* nfs, const Extent& extent, const void* bytes, nfs_cb callback,
                   void* user_data) {
    if (const int status = check_extent(nfs, extent); status < 0) return status;
    if (extent.file->has_change_queued())
        return start_in_turn(asynchronous(nfs, callback, user_data), write_in_turn, extent, bytes);
    return nfs->transfers.start(BufferPool::Use::write, extent, const_cast<void*>(bytes), callback,
                                user_data);
}

} // namespace nfsrdma::libnfs
