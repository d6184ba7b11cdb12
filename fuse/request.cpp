#include "fuse/request.hpp"

#include <linux/fuse.h>

#include "fuse/permissions.hpp"
#include "fuse/process.hpp"

namespace nfsrdma::fuse {
namespace {

constexpr std::chrono::milliseconds watch_interval{200};

Sender sender_of(fuse_req_t request) {
    const fuse_ctx* context = fuse_req_ctx(request);
    return {context->pid, context->uid, context->gid};
}

} // namespace

Requests::Requests(Volume& served)
    : volume(served),
      one_ended_(served.environment.loop),
      timer_(served.environment.loop, io::Callback::to<&Requests::release_killed_callers>(this)) {}

io::Task<void> Requests::drain() {
    for (Request& request : active_) request.abandon();
    while (!active_.empty()) co_await one_ended_.wait();
    co_return {};
}

// The kernel interrupts once, for any signal. The fatal one may come later, so the watch goes on.
void Requests::release_killed_callers() {
    for (Request& request : active_) {
        if (!request.is_watched_ || request.request_ == nullptr) continue;
        // A signal that dumps core is no longer pending when its victim closes the file that it was writing.
        if (is_being_killed(request.sender.thread) ||
            (request.awaits_orphan_ && is_exiting(request.sender.thread))) {
            request.abandon();
        } else {
            timer_.start_after(watch_interval);
        }
    }
}

Request::Request(fuse_req_t request, Kind kind)
    : volume(Requests::of(request).volume),
      sender(sender_of(request)),
      requests_(Requests::of(request)),
      heading_(requests_.heading),
      started_ns_(volume.environment.tracer.enabled(trace::Event::fuse_done) ? volume.environment.tracer.now()
                                                                             : 0),
      request_(request),
      kind_(kind),
      is_by_path_(kind != Kind::state),
      cancellation_(volume.environment.loop, io::never) {
    requests_.active_.push_back(*this);
    fuse_req_interrupt_func(
        request, [](fuse_req_t, void* self) { static_cast<Request*>(self)->interrupt(); }, this);
}

// A program that has had its answer is likely to ask again at once.
Request::~Request() {
    volume.environment.loop.expect_more();
    unlink();
    if (std::erase(requests_.orphans_, this) > 0) {
        for (const NodeRef& each : nodes_) volume.invalidate(*each);
    }
    requests_.one_ended_.notify_all();
}

io::Task<void> Request::await_orphans() {
    const auto is_in_the_way = [this](const Request* orphan) {
        return orphan != this && std::ranges::find_first_of(orphan->nodes_, nodes_) != orphan->nodes_.end();
    };
    while ((awaits_orphan_ = std::ranges::any_of(requests_.orphans_, is_in_the_way))) {
        watch_caller();
        CO_TRY(co_await requests_.one_ended_.wait_unless_cancelled());
    }
    co_return {};
}

io::Task<void> Request::admit() {
    if (needs_way_checked()) {
        for (const NodeRef& each : nodes_) CO_TRY(co_await check_reachable(*this, each));
    }
    co_return co_await await_orphans();
}

io::Task<void> Request::will_change(NodeRef other) {
    if (other) nodes_.push_back(std::move(other));
    return await_orphans();
}

void Request::abandon() {
    if (kind_ == Kind::change && !cancellation_.is_requested()) requests_.orphans_.push_back(this);
    cancellation_.cancel();
    interrupt();
    reply(fuse_reply_err, EINTR);
}

const rpc::SharedCredential& Request::credential() {
    if (!credential_) credential_ = volume.credentials.current(sender);
    return credential_;
}

void Request::watch_caller() {
    is_watched_ = true;
    if (!requests_.timer_.running()) requests_.timer_.start_after(watch_interval);
}

void Request::on_interrupt(std::function<void()> handler) {
    interrupt_handler_ = std::move(handler);
    if (is_interrupted_) interrupt();
}

void Request::interrupt() {
    is_interrupted_ = true;
    is_watched_ = true;
    requests_.timer_.start_after({});
    if (interrupt_handler_) std::exchange(interrupt_handler_, nullptr)();
}

void Request::trace_done(int code, size_t bytes) {
    trace::Tracer& tracer = volume.environment.tracer;
    tracer.emit<trace::Event::fuse_done>({}, heading_.opcode, heading_.node, sender.uid, sender.thread, code,
                                         bytes, tracer.now() - started_ns_, name_);
}

io::Task<void> Request::reply_through(Lane& lane, std::span<const char> data) {
    if (request_ == nullptr) co_return {};
    if (started_ns_ != 0) trace_done(0, data.size());
    struct {
        fuse_req_t request;
        std::span<const char> data;
    } unsent{std::exchange(request_, nullptr), data};
    auto copying = volume.copiers.run(lane, [&unsent] {
        fuse_reply_buf(std::exchange(unsent.request, nullptr), unsent.data.data(), unsent.data.size());
    });
    const Result<void> outcome = co_await copying;
    request_ = unsent.request;
    co_return outcome;
}

void Request::reply_entry(Node& found, const fuse_entry_param& entry) {
    if (reply(fuse_reply_entry, &entry)) NodeTable::count_lookup(found);
}

// The reply comes last: if anything here throws, the request is answered for that instead.
void Request::finish(const Result<void>& outcome) {
    const int code = outcome ? 0 : outcome.error().code();
    if (code == ESTALE && is_by_path_)
        volume.retries.begin(
            sender.thread, nodes_.empty() ? nullptr : nodes_.front(),
            heading_.opcode == FUSE_OPEN || heading_.opcode == FUSE_CREATE || heading_.opcode == FUSE_LOOKUP);
    // An errno alone would not explain these.
    if (!outcome && code != ECANCELED &&
        (code == EIO || code == EREMOTE || outcome.error().layer() == Layer::rpc)) {
        const std::string message = outcome.error().message();
        if (std::exchange(requests_.last_logged_, message) != message) volume.environment.warn(message);
    }
    // The kernel takes ENOSYS to mean that it need never ask again, and often as success.
    reply(fuse_reply_err, code == ENOSYS ? EOPNOTSUPP : code);
}

} // namespace nfsrdma::fuse
