#include "lib/io/channel.hpp"

#include <fmt/core.h>

#include "lib/proto/backend.hpp"

namespace nfsrdma {
namespace {

constexpr std::chrono::seconds pause_after_failure{1};
// A restart of the server explains fewer.
constexpr unsigned failures_worth_telling = 5;

} // namespace

Channel::Channel(Worker& on, rpc::Environment& home, const Peer& peer)
    : worker(on),
      home_(home),
      peer_(peer),
      went_offline_(home.loop, io::Callback::to<&Channel::start_restoring>(this)),
      aborted_(on.shared_loop().loop(), io::Callback::to<&Channel::on_aborted>(this)),
      stopping_(home.loop, io::never),
      restoring_(home.loop) {}

io::Task<void> Channel::start(io::TimePoint deadline) {
    CO_TRY(co_await worker.run(connect()));
    co_return co_await renew_session(deadline);
}

io::Task<void> Channel::connect() {
    CO_ASSIGN(paths_, co_await Paths::connect(worker.environment(), peer_.options, peer_.servers));
    auth_ = std::make_unique<gss::Auth>(paths_->client(), peer_.auth.tickets());
    auth_->use(peer_.auth.flavor());
    ops_ = peer_.backend.make_channel_ops(paths_->client());
    if (has_heard_of_abort_) on_aborted();
    co_return {};
}

// An NFS error means that it needs a session.
io::Task<void> Channel::check() {
    if (!paths_) CO_TRY(co_await connect());
    if (!trunking_) co_return Error(Layer::nfs, ENOTCONN);
    co_return co_await ops_->check(io::never);
}

io::Task<void> Channel::renew_session(io::TimePoint deadline) {
    CO_TRY(co_await ops_->create_session(deadline));
    co_return co_await worker.run(join_session(deadline));
}

// The check comes first, while the only trusted path is the one that no trunking detection has seen.
io::Task<void> Channel::join_session(io::TimePoint deadline) {
    ops_->join_session();
    CO_TRY(co_await ops_->check(deadline));
    if (trunking_) co_return {};
    trunking_.emplace(paths_->client(), [this](rpc::Path& path) { return ops_->detect_trunking(path); });
    co_return co_await trunking_->start();
}

void Channel::start_restoring() {
    if (!stopping_.is_requested()) restoring_.spawn(restore().under(&stopping_));
}

// One attempt. If that fails, the next call to be declined brings another, so an idle mount makes none.
io::Task<void> Channel::restore() {
    Result<void> outcome = co_await worker.run(check());
    if (!outcome && outcome.error().layer() == Layer::nfs) outcome = co_await renew_session(io::never);
    if (stopping_.is_requested()) co_return {};

    if (outcome) {
        if (std::exchange(failures_, 0) >= failures_worth_telling)
            home_.warn(fmt::format("thread {} carries data again", worker.number()));
    } else {
        if (++failures_ == failures_worth_telling)
            home_.warn(fmt::format("thread {} leaves its data to the others: {}", worker.number(),
                                   outcome.error().message()));
        (void)co_await io::Cancellable<io::Sleep>(home_.loop, pause_after_failure);
    }
    is_offline_ = false;
    co_return {};
}

io::Task<void> Channel::leave() {
    if (auth_) co_return co_await auth_->stop();
    co_return {};
}

io::Task<void> Channel::stop() {
    (void)co_await worker.run(leave());
    abort(Error(Layer::rpc, ESHUTDOWN, "the export was unmounted"));
    stopping_.expire();
    (void)co_await restoring_.join();
    co_return co_await worker.run(close());
}

io::Task<void> Channel::close() {
    if (trunking_) CO_TRY(co_await trunking_->stop());
    trunking_.reset();
    // A stand-in that the client still holds may keep one of the session's slots.
    if (paths_) paths_->client().close(Error(Layer::rpc, ESHUTDOWN));
    // It may have connected only after stop() had begun.
    (void)co_await leave();
    ops_.reset();
    auth_.reset();
    paths_.reset();
    co_return {};
}

void Channel::abort(const Error& reason) {
    if (abort_reason_) return;
    abort_reason_ = reason;
    aborted_.raise();
}

void Channel::on_aborted() {
    has_heard_of_abort_ = true;
    if (paths_) paths_->client().close(*abort_reason_);
}

Result<void> Channel::check_online() {
    if (!is_offline() && trunking_ && paths_->client().has_usable_path() && !ops_->has_lost_session())
        return {};
    if (!is_offline_.exchange(true)) went_offline_.raise();
    return Error(Layer::nfs, ENOTCONN);
}

io::Task<ReadReply> Channel::read(const IoTarget& target, uint64_t offset, io::Payload destination) {
    CO_TRY(check_online());
    co_return co_await ops_->read(target, offset, destination);
}

io::Task<WriteReply> Channel::write(const IoTarget& target, uint64_t offset, io::Payload source,
                                    Stability stability) {
    CO_TRY(check_online());
    co_return co_await ops_->write(target, offset, source, stability);
}

} // namespace nfsrdma
