#include "fuse/lost_requests.hpp"

#include <sys/uio.h>

#include <cstring>

#include "fuse/handshake.hpp"
#include "trace/layout.hpp"

namespace nfsrdma::fuse {
namespace {

constexpr int32_t notify_resend = 7; // FUSE_NOTIFY_RESEND

// The ledger's scratch space is an array of these, by thread.
struct RequestStart {
    fuse_in_header header;
    uint64_t handle; // if it is a RELEASE
};
using RequestStarts = std::array<RequestStart, rpc::Ledger::scratch_size / sizeof(RequestStart)>;
static_assert(trace::max_threads <= RequestStarts().size());

RequestStarts starts_in(const rpc::Heritage& heritage) {
    RequestStarts starts{};
    std::memcpy(starts.data(), heritage.scratch().data(), sizeof starts);
    return starts;
}

// The kernel refuses an answer to a request that has had one, and never uses a number twice.
void fail(int device, uint64_t unique) {
    const fuse_out_header failure{sizeof failure, -EIO, unique};
    if (unique != 0) (void)!write(device, &failure, sizeof failure);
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

std::vector<uint64_t> releases_lost_in(const rpc::Heritage& heritage) {
    std::vector<uint64_t> handles;
    for (const auto& [header, handle] : starts_in(heritage)) {
        if (header.opcode == FUSE_RELEASE || header.opcode == FUSE_RELEASEDIR) handles.push_back(handle);
    }
    return handles;
}

Result<void> recover_lost_requests(int device, const rpc::Heritage& heritage) {
    TRY_ASSIGN(const auto connections, heritage.all<stored::Connection>());
    if (connections.empty()) return rpc::Heritage::damaged();
    if (Handshake(std::as_bytes(std::span(connections.front().offer.value)), {}).can_resend) {
        const fuse_out_header notice{sizeof notice, notify_resend, 0};
        if (write(device, &notice, sizeof notice) < 0)
            return Error::from_errno("the kernel does not send the unanswered requests again");
        return {};
    }
    TRY_ASSIGN(const auto unanswered, heritage.all<stored::Unanswered>());
    for (const stored::Unanswered& request : unanswered) fail(device, request.unique);
    for (const RequestStart& start : starts_in(heritage)) fail(device, start.header.unique);
    return {};
}

} // namespace nfsrdma::fuse
