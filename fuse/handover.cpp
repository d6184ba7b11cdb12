#include "fuse/handover.hpp"

#include "rpc/io/offload.hpp"

namespace nfsrdma::fuse {
namespace {

using namespace std::chrono_literals;

// The new daemon rebuilds each while callers wait.
constexpr size_t most_inodes = 10'000;
constexpr io::Duration count_again_after = 50ms;
// What is left to commit once callers have to wait.
constexpr size_t most_unwritten = size_t{4} << 20;
constexpr io::Duration patience_with_unwritten = 60s;
constexpr io::Duration patience_for_draining = 5s;
constexpr io::Duration sync_again_after = 1ms;
// With no request ending for this long, those in progress may be waiting for one that is held: for a page
// that it has locked, or less often for its caller's memory.
constexpr io::Duration stall_on_pages = 20ms;
constexpr io::Duration stall_on_anything = 500ms;

} // namespace

void Handover::hear(std::optional<SupervisorLink::Message> message) {
    if (!message) {
        obstacle_ = Error(Layer::system, ECHILD, "its supervisor was killed");
        message = {{{{"kind", message::failed}, {"error", obstacle_->message()}}}};
    }
    messages_.push_back(std::move(*message));
    heard_.notify_all();
}

io::Task<base::Fields> Handover::await_message(const char* expected) {
    while (messages_.empty()) co_await heard_.wait();
    const SupervisorLink::Message next = std::move(messages_.front());
    messages_.pop_front();
    if (next.is(expected)) co_return next.fields;
    co_return Error(Layer::system, ECANCELED, next.fields.first("error"));
}

io::Task<base::Fields> Handover::run() {
    vfs::WriteBackSet& write_backs = connection_.superblock.write_backs;
    if (obstacle_) co_return *obstacle_;
    if (write_backs.awaits_ticket())
        co_return Error(Layer::usage, EKEYEXPIRED, "written data waits for its user's Kerberos ticket");
    if (std::exchange(is_running_, true))
        co_return Error(Layer::usage, EBUSY, "another upgrade is under way");
    const size_t cap = write_backs.cap();
    Result<base::Fields> outcome = co_await negotiate();
    if (outcome) co_return outcome;
    write_backs.set_cap(cap);
    connection_.serve_backlog();
    is_running_ = false;
    co_return outcome;
}

io::Task<base::Fields> Handover::negotiate() {
    supervisor_.send(message::upgrade);
    CO_TRY(co_await await_message(message::ready));
    (void)co_await shrink_inodes();
    Result<void> drained = co_await shrink_unwritten();
    if (drained) drained = co_await drain();
    if (drained) connection_.complete_ledger();
    if (drained && obstacle_) drained = *obstacle_;
    if (messages_.empty() && drained) {
        supervisor_.send(message::drained);
        // The ledger is being read, so nothing may run meanwhile.
        hear(supervisor_.receive());
    } else if (messages_.empty()) {
        supervisor_.send_failure(drained.error());
    }
    co_return co_await await_message(message::done);
}

io::Task<void> Handover::pause(io::TimePoint deadline) {
    if (!messages_.empty()) co_return Error(Layer::system, ECANCELED);
    if (loop_.now() >= deadline) {
        co_return Error(Layer::nfs, ETIMEDOUT, "the work in progress did not end in time")
            .with_remedy("try again when the server answers promptly");
    }
    connection_.superblock.write_backs.sync_dirty_files();
    co_await io::Sleep(loop_, sync_again_after);
    co_return {};
}

// Little is lost, since the new daemon would trust nothing that the kernel has cached of them.
io::Task<void> Handover::shrink_inodes() {
    size_t count = connection_.nodes.count();
    if (count <= most_inodes) co_return {};
    const Placement& placement = device_.placement();
    auto dropping =
        io::offload(loop_, [&placement] { return drop_unused_inodes(placement.point, placement.id); });
    CO_TRY(co_await dropping);
    for (size_t before = SIZE_MAX; count < before && count > most_inodes;) {
        co_await io::Sleep(loop_, count_again_after);
        before = std::exchange(count, connection_.nodes.count());
    }
    co_return {};
}

// Writers go on meanwhile, at the server's pace.
io::Task<void> Handover::shrink_unwritten() {
    vfs::WriteBackSet& write_backs = connection_.superblock.write_backs;
    write_backs.set_cap(std::min(write_backs.cap(), most_unwritten));
    const io::TimePoint deadline = loop_.now() + patience_with_unwritten;
    while (write_backs.bytes_held() > most_unwritten) CO_TRY(co_await pause(deadline));
    co_return {};
}

bool Handover::is_at_rest() const {
    return connection_.is_idle() && connection_.superblock.write_backs.bytes_held() == 0 &&
           !device_.is_dropping_pages() && !device_.is_reading_side_by_side();
}

io::Task<void> Handover::drain() {
    const io::TimePoint deadline = loop_.now() + patience_for_draining;
    connection_.hold_locks();
    while (connection_.is_locking()) CO_TRY(co_await pause(deadline));
    connection_.hold_everything();
    uint64_t ended = connection_.requests_ended();
    for (io::TimePoint last_end = loop_.now(); !is_at_rest();) {
        CO_TRY(co_await pause(deadline));
        const bool has_stalled =
            loop_.now() >= last_end + (device_.is_dropping_pages() ? stall_on_pages : stall_on_anything);
        if (has_stalled && !is_at_rest()) connection_.serve_backlog_but_locks();
        if (has_stalled || ended != connection_.requests_ended()) last_end = loop_.now();
        ended = connection_.requests_ended();
    }
    co_return {};
}

} // namespace nfsrdma::fuse
