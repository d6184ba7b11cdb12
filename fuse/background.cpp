// The kernel sends some requests with nobody waiting for them: read-ahead, a mapping's pages, and the RELEASE
// of a closed file. Beyond `background_requests` it queues them, and other requests overtake that queue.
#include <unistd.h>

#include "fuse/operations.hpp"

namespace nfsrdma::fuse {
namespace {

bool may_be_in_background(uint32_t opcode) {
    return opcode == FUSE_READ || opcode == FUSE_WRITE || opcode == FUSE_RELEASE || opcode == FUSE_RELEASEDIR;
}

// The kernel lets one FUSE mount have at most a hundredth of its memory dirty or on its way
// (BDI_CAP_STRICTLIMIT).
uint64_t longest_queue() {
    constexpr uint64_t room_for_releases = 4096;
    return static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) / 100 + room_for_releases;
}

} // namespace

// Those that are in progress now.
template <class Predicate>
io::Task<void> Connection::await_requests(const Inode& inode, Predicate is_awaited) {
    const auto is_in_the_way = [&, begun = requests_begun_](const Request& request) {
        return request.arrival_ < begun && request.heading_.node == node_id(inode) && is_awaited(request);
    };
    while (std::ranges::any_of(active_, is_in_the_way))
        CO_TRY(co_await request_ended_.wait_unless_cancelled());
    co_return {};
}

// The queue is empty while the daemon has room for more. Only pages and RELEASEs go on joining a full one. So
// if the replies to all that filled the room have let in few of those, none is left from before.
io::Task<void> Connection::await_background_queue() {
    std::optional<uint64_t> queued_before;
    const uint64_t queued_at_first = pages_and_releases_;
    for (uint64_t begun = 0;;) {
        // The rest of a backlog may be about to be served.
        co_await io::Yield(superblock.loop());
        CO_TRY(co_await read_what_was_sent());
        if (backlog_.intake == Backlog::Intake::everything) serve_backlog_but_locks();
        size_t held = 0;
        bool holds_earlier = false;
        for (const Request& request : active_) {
            if (!may_be_in_background(request.heading_.opcode)) continue;
            ++held;
            holds_earlier = holds_earlier || request.arrival_ < begun;
        }
        if (held < background_requests) co_return {};
        if (!holds_earlier) {
            if (queued_before && pages_and_releases_ - *queued_before < background_requests / 2) co_return {};
            if (pages_and_releases_ - queued_at_first > longest_queue()) co_return {};
            queued_before = pages_and_releases_;
            begun = requests_begun_;
        }
        CO_TRY(co_await request_ended_.wait_unless_cancelled());
    }
}

// Before Linux 6.16 a page counts as written once a copy of it is queued. One more copy may wait for the
// reply to that one (fuse_writepage_add).
io::Task<void> Connection::await_mapped_pages(const Inode& inode) {
    for (int round = 0; round < 2; ++round) {
        CO_TRY(co_await await_background_queue());
        CO_TRY(co_await await_requests(inode,
                                       [](const Request& each) { return each.heading_.is_from_mapping; }));
    }
    co_return {};
}

// A file's RELEASE is not sent before its transfers have been answered.
io::Task<void> Connection::await_releases(const Request& request, const Inode& inode) {
    CO_TRY(co_await await_background_queue());
    CO_TRY(co_await await_requests(inode, [](const Request& each) {
        return each.heading_.opcode == FUSE_READ || each.heading_.is_from_mapping;
    }));
    CO_TRY(co_await await_background_queue());
    // A killed caller's own RELEASE waits for this request.
    if (request.is_answered()) co_return {};
    co_return co_await await_requests(
        inode, [](const Request& each) { return each.heading_.opcode == FUSE_RELEASE; });
}

} // namespace nfsrdma::fuse
