#include "lib/client/outpost.hpp"

namespace nfsrdma {

Outpost::Outpost(Lane& on, rpc::Environment& home, io::Callback on_offline)
    : lane(on),
      went_offline_(home.loop, on_offline),
      aborted_(on.engine().loop(), io::Callback::to<&Outpost::on_aborted>(this)) {}

io::Task<void> Outpost::connect(const Options& options, const Servers& servers, const Backend& backend) {
    rpc::Environment& environment = lane.environment();
    environment.loop.limit_spinning(options.busy_poll);
    devices_.emplace(environment, options.rdma.threads);
    CO_ASSIGN(auto transports, make_transports(environment, *devices_, options, servers));
    client_ = std::make_unique<rpc::Client>(environment, std::move(transports), options.retry);
    devices_->on_return = [this] { client_->revive_paths(); };
    carrier_ = backend.make_carrier(*client_);
    co_return co_await client_->connect();
}

// The check comes first, while the only trusted path is the one that nothing else vets.
io::Task<void> Outpost::join(Admission admission, io::TimePoint deadline) {
    carrier_->join(admission);
    CO_TRY(co_await carrier_->check(deadline));
    if (vetter_) co_return {};
    vetter_.emplace(*client_, [this](rpc::Path& path) { return carrier_->vet(path); });
    co_return co_await vetter_->start();
}

io::Task<void> Outpost::check() {
    co_return co_await carrier_->check(io::never);
}

io::Task<void> Outpost::close() {
    Result<void> stopped;
    if (vetter_) stopped = co_await vetter_->stop();
    if (!stopped) co_return stopped;
    vetter_.reset();
    // A stand-in that the client still holds may keep one of the carrier's slots.
    if (client_) client_->close(Error(Layer::rpc, ESHUTDOWN));
    carrier_.reset();
    client_.reset();
    devices_.reset();
    co_return {};
}

void Outpost::abort(const Error& reason) {
    if (abort_reason_) return;
    abort_reason_ = reason;
    aborted_.raise();
}

void Outpost::on_aborted() {
    if (client_) client_->close(*abort_reason_);
}

Result<void> Outpost::check_online() {
    if (client_->has_usable_path() && carrier_->is_admitted()) return {};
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
