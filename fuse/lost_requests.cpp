#include "fuse/lost_requests.hpp"

#include <sys/uio.h>

#include <bit>
#include <cstring>

#include "fuse/handshake.hpp"
#include "trace/layout.hpp"

namespace nfsrdma::fuse {
namespace {

constexpr int32_t notify_resend = 7; // FUSE_NOTIFY_RESEND

// The ledger's scratch space is an array of them, by thread.
constexpr size_t starts_in_scratch = rpc::Ledger::scratch_size / sizeof(RequestStart);
static_assert(trace::max_threads <= starts_in_scratch);

// False for a request that has had its answer. The kernel never uses a number twice.
bool fail(int device, uint64_t unique) {
    const fuse_out_header failure{sizeof failure, -EIO, unique};
    return unique != 0 && write(device, &failure, sizeof failure) > 0;
}

} // namespace

ssize_t read_recorded(int device, io::Bytes room, const rpc::Ledger& ledger, size_t thread) {
    const io::Bytes start = ledger.scratch().subspan(thread * sizeof(RequestStart), sizeof(RequestStart));
    const io::Bytes rest = room.subspan(start.size());
    const std::array parts{iovec{start.data(), start.size()}, iovec{rest.data(), rest.size()}};
    const ssize_t size = readv(device, parts.data(), parts.size());
    if (size > 0) io::copy_bytes(start, room.data());
    return size;
}

Result<std::vector<RequestStart>> recover_lost_requests(int device, const rpc::Heritage& heritage) {
    TRY_ASSIGN(const auto connections, heritage.all<stored::Connection>());
    if (connections.empty()) return rpc::Heritage::damaged();
    std::vector<RequestStart> lost;
    if (Handshake(std::as_bytes(std::span(connections.front().offer.value)), {}).can_resend) {
        const fuse_out_header notice{sizeof notice, notify_resend, 0};
        if (write(device, &notice, sizeof notice) < 0)
            return Error::from_errno("the kernel does not send the unanswered requests again");
        return lost;
    }
    TRY_ASSIGN(const auto unanswered, heritage.all<stored::Unanswered>());
    lost.resize(starts_in_scratch);
    std::memcpy(lost.data(), heritage.scratch().data(), std::span(lost).size_bytes());
    for (const stored::Unanswered& request : unanswered)
        lost.push_back(std::bit_cast<RequestStart>(request.start));
    std::erase_if(lost, [device](const RequestStart& start) { return !fail(device, start.header.unique); });
    return lost;
}

} // namespace nfsrdma::fuse
