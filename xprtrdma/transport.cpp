#include "xprtrdma/transport.hpp"

#include <fmt/core.h>

namespace nfsrdma::rdma {

using trace::Event;

Transport::Transport(rpc::Environment& environment, const io::Address& peer, const Settings& settings,
                     std::vector<ProviderChoice> providers)
    : environment_(environment),
      peer_(peer),
      settings_(settings),
      choices_(std::move(providers)),
      handle_failure_(io::Callback::to<&Transport::handle_failure>(this)) {}

void Transport::connect() {
    choice_ = 0;
    stale_attempts_ = taken_ports_ = 0;
    passed_over_.clear();
    open_provider();
}

void Transport::open_provider() {
    endpoint_.reset();
    provider_ = choices_[choice_].create();
    state_ = State::opening;
    environment_.tracer.emit<Event::xprtrdma_conn_start>({path()}, peer_.to_string(), choices_[choice_].name);
    const io::Address from = source_port_ != 0 ? source().with_port(source_port_) : source();
    if (auto opened = provider_->open(peer_, from, Endpoint::depths_for(settings_), *this); !opened)
        on_failed(opened.error());
}

void Transport::reopen() {
    close();
    open_provider();
}

void Transport::on_opened() {
    state_ = State::connecting;
    if (std::exchange(has_lost_device_, false))
        environment_.tracer.emit<Event::xprtrdma_reinsert>({path()}, peer_.to_string());
    auto created = Endpoint::create(environment_, *provider_, observer(), path(), settings_,
                                    [this](const Error& error) { disconnect(error); });
    if (!created) {
        on_failed(created.error());
        return;
    }
    endpoint_ = std::move(*created);
    if (auto started = provider_->connect(endpoint_->offer().encode()); !started) on_failed(started.error());
}

void Transport::on_established(io::ConstBytes private_data) {
    state_ = State::established;
    endpoint_->establish(PrivateData::find_in(private_data));
    bind_to(provider_->local_address().with_port(0));
    // nfs-ganesha's duplicate request cache looks at the port too. Linux's does not.
    if (provider_->capabilities().keeps_source_port) source_port_ = provider_->local_address().port();
    choices_ = {choices_[std::exchange(choice_, 0)]};

    const PlanLimits& limits = endpoint_->limits();
    peer_writes_pads_ = limits.pads_sinks;
    max_callback_ = std::min(limits.send_threshold, limits.receive_threshold) - Header::size_with(0, 0, 0);
    const bool remote_invalidation = endpoint_->offer().accepts_remote_invalidation;
    description_ = fmt::format("proto=rdma provider={} ({}) to {}, inline {}/{}", choices_[0].name,
                               provider_->capabilities().description, peer_.to_string(),
                               limits.send_threshold, limits.receive_threshold);
    environment_.tracer.emit<Event::xprtrdma_inline_thresh>({path()}, limits.send_threshold,
                                                            limits.receive_threshold, remote_invalidation,
                                                            peer_.to_string(), choices_[0].name);
    observer().on_connected();
}

// The device comes first, since no option mends its refusal.
Result<void> Transport::try_dma_buf(const io::Slice& memory) const {
    TRY(provider_->try_dma_buf(memory));
    return check_dma_bufs(provider_->capabilities());
}

// Handled a step later, so that replies which arrived before the failure are still delivered.
void Transport::on_failed(const Error& error) {
    if (!failure_ || error.code() == ENODEV) failure_ = error;
    environment_.loop.post(handle_failure_);
}

void Transport::handle_failure() {
    Error error = failure_.value_or(Error(Layer::transport, EIO));
    constexpr int max_stale_attempts = 3;
    if (state_ == State::connecting && error.code() == ESTALE) {
        if (++stale_attempts_ < max_stale_attempts) return reopen();
        error = error.with_code(ECONNREFUSED);
    }
    // iWARP's ports are TCP's, but the connection manager picks one without asking TCP.
    constexpr int max_taken_ports = 32;
    if (state_ == State::connecting && error.code() == EADDRINUSE && ++taken_ports_ < max_taken_ports)
        return reopen();
    const bool is_port_taken = error.code() == EADDRINUSE || error.code() == EADDRNOTAVAIL;
    if (state_ == State::opening && is_port_taken && std::exchange(source_port_, 0) != 0) return reopen();
    // Any other failure is reported: passing over a device that reaches the server would be a downgrade.
    const bool no_device = state_ == State::opening && error.code() == ENODEV;
    if (no_device && choice_ + 1 < choices_.size()) {
        passed_over_ = fmt::format(" (provider={}: {})", choices_[choice_++].name, error.message());
        return reopen();
    }
    if (no_device) {
        error = error.with_remedy("see `rdma link`, or use provider=iwarp for an iWARP server, or proto=tcp");
    }
    if (state_ != State::established) {
        error = Error(error.layer(), error.code(),
                      fmt::format("cannot connect to {} with provider={}: {}{}", peer_.to_string(),
                                  choices_[choice_].name, error.message(), passed_over_));
    }
    disconnect(error);
}

void Transport::close() {
    if (std::exchange(state_, State::closed) == State::closed) return;
    handle_failure_.unlink();
    failure_.reset();
    endpoint_ ? endpoint_->close() : provider_->close();
}

void Transport::disconnect(const Error& reason) {
    if (state_ == State::closed) return;
    // The provider knows best why its work requests were flushed.
    const Error cause = state_ == State::established ? failure_.value_or(reason) : reason;
    if (state_ == State::established && cause.code() == ENODEV) {
        has_lost_device_ = true;
        environment_.tracer.emit<Event::xprtrdma_remove>({path()}, peer_.to_string());
    }
    close();
    observer().on_disconnected(cause);
}

} // namespace nfsrdma::rdma
