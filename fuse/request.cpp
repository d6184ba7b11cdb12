#include "fuse/request.hpp"

#include <linux/fuse.h>

#include "fuse/operations.hpp"
#include "lib/proto/status.hpp"

namespace nfsrdma::fuse {
namespace {

constexpr std::chrono::milliseconds watch_interval{200};
// How long the server must have answered nothing before a signal ends an anonymous caller's wait. One that is
// connected may only be slow to make a change stable.
constexpr std::chrono::seconds silence_of_outage{2};
constexpr std::chrono::seconds silence_during_change{15};
constexpr std::chrono::seconds patience_before_fence{1};

Sender sender_of(fuse_req_t request) {
    const fuse_ctx* context = fuse_req_ctx(request);
    return {Connection::of(request).processes.knows_threads ? context->pid : 0, context->uid, context->gid};
}

} // namespace

Request::Request(fuse_req_t request, Kind kind)
    : connection(Connection::of(request)),
      sender(sender_of(request)),
      umask(fuse_req_ctx(request)->umask),
      heading_(connection.heading),
      arrival_(connection.requests_begun_++),
      started_ns_(connection.superblock.environment.tracer.enabled(trace::Event::fuse_done)
                      ? connection.superblock.environment.tracer.now()
                      : 0),
      unanswered_(connection.record_unanswered(connection.whole_request)),
      request_(request),
      kind_(kind),
      is_by_path_(kind != Kind::state),
      cancellation_(connection.superblock.environment.loop, io::never) {
    connection.active_.push_back(*this);
    if (heading_.is_from_mapping || heading_.opcode == FUSE_RELEASE || heading_.opcode == FUSE_RELEASEDIR)
        ++connection.pages_and_releases_;
    trace::Counters& counters = connection.superblock.environment.tracer.counters();
    counters.requests_in_progress.add();
    if (heading_.opcode == FUSE_SETLKW) {
        counters.requests_awaiting_locks.add();
        copy_.assign(connection.whole_request.begin(), connection.whole_request.end());
    }
    if (started_ns_ != 0) connection.introductions_.introduce(connection, sender.thread);
    fuse_req_interrupt_func(
        request, [](fuse_req_t, void* self) { static_cast<Request*>(self)->interrupt(); }, this);
    // There, no INTERRUPT is sent for a signal that came before the request was delivered.
    if (connection.handshake.uses_io_uring) watch_caller();
}

// A program that has had its answer is likely to ask again at once.
Request::~Request() {
    connection.superblock.environment.loop.expect_more();
    unlink();
    trace::Counters& counters = connection.superblock.environment.tracer.counters();
    counters.requests_in_progress.subtract();
    if (heading_.opcode == FUSE_SETLKW) counters.requests_awaiting_locks.subtract();
    if (std::erase(connection.orphans_, this) > 0) {
        for (const InodeRef& each : inodes_) each->invalidate();
    }
    ++connection.requests_ended_;
    connection.request_ended_.notify_all();
}

Result<void> Request::check_after_takeover() {
    if (names_lost_inode_) return Error(Layer::usage, ESTALE);
    if (kind_ != Kind::change) return {};
    for (const InodeRef& each : inodes_) each->invalidate();
    return Error(Layer::system, EIO,
                 "a change that was under way in the crash has failed, and may have been made");
}

void Request::hand_back() {
    is_handed_back_ = heading_.opcode == FUSE_SETLKW;
    if (is_handed_back_ && interrupt_handler_) std::exchange(interrupt_handler_, nullptr)();
}

io::Task<void> Request::await_orphans() {
    const auto is_in_the_way = [this](const Request* orphan) {
        return orphan != this &&
               std::ranges::find_first_of(orphan->inodes_, inodes_) != orphan->inodes_.end();
    };
    while ((awaits_orphan_ = std::ranges::any_of(connection.orphans_, is_in_the_way))) {
        watch_caller();
        CO_TRY(co_await connection.request_ended_.wait_unless_cancelled());
    }
    co_return {};
}

// A lookup checks that by itself, since it cannot always refuse.
bool Request::needs_way_checked() const {
    return connection.checks_ways && is_by_path_ && heading_.opcode != FUSE_LOOKUP;
}

io::Task<void> Request::admit() {
    if (needs_groups_listed()) CO_TRY(co_await connection.credentials.list_groups(sender));
    if (lacks_attributes()) {
        // The handler will meet the same failure, and knows what to make of it.
        for (const InodeRef& each : inodes_) {
            if (!each->has_attributes()) (void)co_await vfs::revalidate(*each, caller());
        }
    }
    if (needs_way_checked()) {
        for (const InodeRef& each : inodes_) CO_TRY(co_await check_reachable(*this, each));
    }
    co_return co_await await_orphans();
}

io::Task<void> Request::await_flushes_and_locks(const OpenHandle& file) {
    const auto uses_it = [&file](const Request& other) { return other.file_ == &file; };
    while (std::ranges::any_of(connection.active_, uses_it)) co_await connection.request_ended_.wait();
    co_return {};
}

io::Task<void> Request::will_change(InodeRef other) {
    if (other) inodes_.push_back(std::move(other));
    return await_orphans();
}

// The kernel interrupts once, for any signal. The fatal one may come later, so the watch goes on.
void Request::check_caller() {
    if (!is_watched_ || request_ == nullptr) return;
    if (fence_due_ != io::never) {
        if (connection.superblock.loop().now() >= fence_due_) return cancellation_.expire();
        return watch_caller();
    }
    if (connection.handshake.uses_io_uring && interrupt_handler_ &&
        connection.processes.was_interrupted(sender.thread))
        interrupt();
    // A program would repeat a call after EINTR, and this one may have run.
    if (sender.is_anonymous() && is_stranded()) return abandon(kind_ == Kind::query ? EINTR : EIO);
    // A signal that dumps core is no longer pending when its victim closes the file that it was writing.
    if (connection.processes.is_being_killed(sender.thread) ||
        (awaits_orphan_ && connection.processes.is_exiting(sender.thread)))
        return abandon();
    connection.watch_timer_.start_after(watch_interval);
}

// Nothing tells whether an anonymous caller's signal is fatal, so in an outage any signal counts.
bool Request::is_stranded() {
    if (!is_interrupted_) return false;
    const rpc::Environment& environment = connection.superblock.environment;
    const io::TimePoint now = environment.loop.now();
    if (std::exchange(replies_heard_, environment.replies) != environment.replies) last_heard_ = now;
    const bool may_be_slow = kind_ != Kind::query && environment.connected_paths > 0;
    return now >= last_heard_ + (may_be_slow ? silence_during_change : silence_of_outage);
}

bool Request::may_be_dying() const {
    return sender.is_anonymous() ? is_interrupted_ : connection.processes.is_being_killed(sender.thread);
}

void Request::abandon(int code) {
    if (kind_ == Kind::change && !cancellation_.is_requested()) connection.orphans_.push_back(this);
    cancellation_.cancel();
    interrupt();
    if (fills_reply_room_) {
        fence_due_ = std::min(fence_due_, connection.superblock.loop().now() + patience_before_fence);
    } else {
        reply(fuse_reply_err, code);
    }
}

io::Task<const SystemCall*> Request::system_call() {
    if (sender.is_anonymous() || is_answered()) co_return nullptr;
    if (!system_call_) {
        CO_ASSIGN(system_call_, co_await connection.processes.system_call_of(sender.thread));
    }
    co_return system_call_ ? &*system_call_ : nullptr;
}

const rpc::SharedCredential& Request::credential() {
    if (!credential_) credential_ = connection.credentials.current(sender);
    return credential_;
}

void Request::watch_caller() {
    is_watched_ = true;
    if (!connection.watch_timer_.running()) connection.watch_timer_.start_after(watch_interval);
}

void Request::on_interrupt(std::function<void()> handler) {
    interrupt_handler_ = std::move(handler);
    if (is_interrupted_) interrupt();
    if (is_handed_back_) hand_back();
}

void Request::interrupt() {
    is_interrupted_ = true;
    is_watched_ = true;
    connection.watch_timer_.start_after({});
    if (interrupt_handler_) std::exchange(interrupt_handler_, nullptr)();
}

void Request::trace_done(int code, size_t bytes) {
    trace::Tracer& tracer = connection.superblock.environment.tracer;
    tracer.emit<trace::Event::fuse_done>({}, heading_.opcode, heading_.node, sender.uid, sender.thread, code,
                                         bytes, tracer.now() - started_ns_, name_);
}

io::Task<void> Request::reply_through(Worker& worker, std::span<const char> data) {
    if (request_ == nullptr) co_return {};
    if (started_ns_ != 0) trace_done(0, data.size());
    fuse_req_t unsent = std::exchange(request_, nullptr);
    auto copying = worker.call([&] { fuse_reply_buf(std::exchange(unsent, {}), data.data(), data.size()); });
    const Result<void> outcome = co_await copying;
    request_ = unsent;
    co_return outcome;
}

void Request::reply_entry(const vfs::Named& named) {
    const fuse_entry_param entry = entry_of(connection, named);
    if (named.inode) count_lookup(*named.inode);
    if (!reply(fuse_reply_entry, &entry) && named.inode) connection.nodes.forget(entry.ino, 1);
}

// The reply comes last: if anything here throws, the request is answered for that instead.
void Request::finish(const Result<void>& outcome) {
    const int code = outcome ? 0 : outcome.error().code();
    if (code == EINTR && is_handed_back_ && !is_interrupted_ && request_ != nullptr) {
        fuse_reply_none(std::exchange(request_, nullptr));
        return connection.take_back(copy_, std::move(unanswered_));
    }
    if (code == ESTALE && is_by_path_)
        connection.retries.begin(
            sender, inodes_.empty() ? nullptr : inodes_.front(),
            heading_.opcode == FUSE_OPEN || heading_.opcode == FUSE_CREATE || heading_.opcode == FUSE_LOOKUP);
    // An errno alone would not explain these.
    if (!outcome && code != ECANCELED &&
        (code == EIO || code == EREMOTE || outcome.error().layer() == Layer::rpc ||
         outcome.error().status() == status_wrong_security)) {
        const std::string message = outcome.error().message();
        if (std::exchange(connection.last_logged_, message) != message)
            connection.superblock.environment.warn(message);
    }
    // The kernel takes ENOSYS to mean that it need never ask again, and often as success.
    reply(fuse_reply_err, code == ENOSYS ? EOPNOTSUPP : code == ECANCELED ? EINTR : code);
}

} // namespace nfsrdma::fuse
