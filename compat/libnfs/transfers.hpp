// pread and pwrite: the path that must be fast. Once it is warm it allocates nothing.
#pragma once

#include <climits>
#include <deque>
#include <memory>

#include "compat/libnfs/buffer_pool.hpp"

namespace nfsrdma::libnfs {

// libnfs's results are ints.
constexpr size_t clamp_count(uint64_t count) {
    return count < INT_MAX ? static_cast<size_t>(count) : INT_MAX;
}

struct Extent {
    nfsfh* file;
    uint64_t offset;
    uint64_t count;
};

int read_at(nfs_context* nfs, const Extent& extent, void* bytes);
int write_at(nfs_context* nfs, const Extent& extent, const void* bytes);
// With no memory, the callback gets the data in a buffer of the context's.
int start_read_at(nfs_context* nfs, const Extent& extent, void* bytes, nfs_cb callback, void* user_data);
int start_write_at(nfs_context* nfs, const Extent& extent, const void* bytes, nfs_cb callback,
                   void* user_data);

// A context's asynchronous transfers.
//
// libnfs may send nothing until the program next polls. So while one transfer is in flight, and the program
// is sure to come back for it, later ones wait to leave as a batch.
class Transfers {
public:
    explicit Transfers(nfs_context& context) : buffers(context), context_(context) {}

    int start(BufferPool::Use use, const Extent& extent, void* bytes, nfs_cb callback,
              void* user_data) noexcept;
    void submit_deferred() {
        if (first_deferred_ != nullptr) submit_batch();
    }

    BufferPool buffers;

private:
    struct Transfer {
        Transfers* owner;
        Transfer* next; // among the deferred, or the idle
        std::shared_ptr<nfsfh> file;
        uint64_t serial;
        BufferPool::Use use;
        bool is_copied_by_library;
        uint64_t offset;
        size_t count;
        void* bytes;
        BufferPool::Buffer buffer;
        nfs_cb callback;
        void* user_data;
    };

    static void on_result(int64_t result, void* transfer);
    int submit(Transfer& transfer);
    void submit_batch();
    void finish(Transfer& transfer, int status);
    void recycle(Transfer& transfer);

    nfs_context& context_;
    std::deque<Transfer> all_;
    Transfer* first_idle_ = nullptr;
    Transfer* first_deferred_ = nullptr;
    Transfer* last_deferred_ = nullptr;
    size_t in_flight_ = 0;
};

} // namespace nfsrdma::libnfs
