#include "lib/client/outpost.hpp"

namespace nfsrdma {

Outpost::Outpost(Lane& on, rpc::Environment& home, io::Callback on_offline)
    : lane(on),
      went_offline_(home.loop, on_offline),
      aborted_(on.engine().loop(), io::Callback::to<&Outpost::on_aborted>(this)) {}

io::Task<void> Outpost::connect(const Options& options, const Servers& servers, const Backend& backend) {
    CO_ASSIGN(paths_, co_await Paths::connect(lane.environment(), options, servers));
    carrier_ = backend.make_carrier(paths_->client());
    co_return {};
}

// The check comes first, while the only trusted path is the one that nothing else vets.
io::Task<void> Outpost::join(Admission admission, io::TimePoint deadline) {
    carrier_->join(admission);
    CO_TRY(co_await carrier_->check(deadline));
    if (vetter_) co_return {};
    vetter_.emplace(paths_->client(), [this](rpc::Path& path) { return carrier_->vet(path); });
    co_return co_await vetter_->start();
}

io::Task<void> Outpost::check() {
    co_return co_await carrier_->check(io::never);
}

io::Task<void> Outpost::close() {
    if (vetter_) CO_TRY(co_await vetter_->stop());
    vetter_.reset();
    // A stand-in that the client still holds may keep one of the carrier's slots.
    if (paths_) paths_->client().close(Error(Layer::rpc, ESHUTDOWN));
    carrier_.reset();
    paths_.reset();
    co_return {};
}

void Outpost::abort(const Error& reason) {
    if (abort_reason_) return;
    abort_reason_ = reason;
    aborted_.raise();
}

void Outpost::on_aborted() {
    if (paths_) paths_->client().close(*abort_reason_);
}

Result<void> Outpost::check_online() {
    if (paths_->client().has_usable_path() && carrier_->is_admitted()) return {};
    if (!is_offline_.exchange(true)) went_offline_.raise();
    return Error(Layer::nfs, ENOTCONN);
}

io::Task<ReadReply> Outpost::read(const Ticket& ticket, uint64_t offset, io::Payload destination) {
    CO_TRY(check_online());
    co_return co_await carrier_->read(ticket, offset, destination);
}

io::Task<WriteReply> Outpost::write(const Ticket& ticket, uint64_t offset, io::Payload source,
                                    Stability stability) {
    CO_TRY(check_online());
    co_return co_await carrier_->write(ticket, offset, source, stability);
}

} // namespace nfsrdma
