// The C API's plain reads. A thread that finds home's loop taken makes its blocking read on a worker's, which
// it then drives itself.
#include "lib/api/operation.hpp"

using namespace nfsrdma;
using namespace nfsrdma::api;

namespace {

// 0 is home, and N the Nth worker. A thread moves on only when it finds another caller there.
size_t choose_thread(const nfsrdma_client& client) {
    thread_local size_t preferred = 0;
    const size_t count = client.threads.size();
    if (preferred >= count) preferred %= count;
    if (client.threads[preferred].shared_loop.has_caller()) preferred = (preferred + 1) % count;
    return preferred;
}

Job read_at_home(nfsrdma_file& file, void* buffer, size_t count, uint64_t offset) {
    CO_TRY(check_buffer(buffer, count));
    CO_ASSIGN(const RegisteredMemory::Use use, file.client.home().memory.use(buffer, count));
    co_return co_await file.file->read(offset, use.slice);
}

Job read_on_worker(nfsrdma_client& client, size_t thread, const IoTarget& target, void* buffer, size_t count,
                   uint64_t offset) {
    CO_ASSIGN(const RegisteredMemory::Use use, client.threads[thread].memory.use(buffer, count));
    CO_ASSIGN(const ReadReply reply,
              co_await client.superblock().engine.read_on(thread - 1, target, offset, use.slice));
    if (reply.count < count && !reply.at_end) co_return Error(Layer::nfs, EAGAIN);
    co_return reply.count;
}

// Between a worker and home the read is on no list, so it looks for itself whether it was cancelled.
Job finish_at_home(nfsrdma_file& file, void* buffer, size_t count, uint64_t offset, uint64_t cancellations) {
    io::Cancellation* cancellation = co_await io::CurrentCancellation();
    if (file.client.cancellations_of_all != cancellations) cancellation->cancel();
    co_return co_await read_at_home(file, buffer, count, offset);
}

Result<uint64_t> begin_on_worker(size_t thread, nfsrdma_file& file, void* buffer, size_t count,
                                 uint64_t offset) {
    nfsrdma_client& client = file.client;
    PublishedTarget& published = *file.file->published_target();
    const PublishedTarget::Hold hold(published, thread - 1);
    const uint64_t cancellations = client.cancellations_of_all;
    const io::TimePoint deadline = deadline_for(client);
    if (const IoTarget* target = published.get()) {
        Result<uint64_t> read =
            detail::dispatch({client, client.threads[thread], deadline},
                             read_on_worker(client, thread, *target, buffer, count, offset), nullptr);
        if (read || !IoEngine::is_left_to_home(read.error())) return read;
        published.make_void();
    }
    return detail::dispatch(
        {.client = client, .thread = client.home(), .deadline = deadline, .files = {&file}},
        finish_at_home(file, buffer, count, offset, cancellations), nullptr);
}

} // namespace

ssize_t nfsrdma_pread(nfsrdma_file* file, void* buffer, size_t count, uint64_t offset) {
    const bool may_leave_home = file != nullptr && file->file->published_target() != nullptr &&
                                check_usable(&file->client) && buffer != nullptr && count > 0 &&
                                count <= file->client.superblock().limits().max_read &&
                                !beyond_any_file(offset, count);
    const size_t thread = may_leave_home ? choose_thread(file->client) : 0;
    // Operations start in the order of their calls, so it may not overtake one that was submitted.
    if (thread == 0 || file->client.shared_loop->has_operations())
        return block<ssize_t>(read_at_home, file, buffer, count, offset);
    return guard({}, [&] { return begin_on_worker(thread, *file, buffer, count, offset); });
}

int nfsrdma_pread_async(nfsrdma_file* file, void* buffer, size_t count, uint64_t offset,
                        nfsrdma_callback callback, void* user_data) {
    return submit({callback, user_data}, read_at_home, file, buffer, count, offset);
}
